"""Imported once, by the process that workers are forked from."""

import importlib
import signal

from dataflows.runtime.process import finish_loading, on_stop

# Ctrl-C and service managers signal every process, but only the lead can end the flow cleanly.
on_stop(signal.SIG_IGN)
importlib.import_module("oddwatch.live.wiring")
finish_loading()
