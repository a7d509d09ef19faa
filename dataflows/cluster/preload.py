"""Imported once by the process that workers are forked from."""

import dataflows.live  # noqa: F401
from dataflows.process import finish_loading

finish_loading()
