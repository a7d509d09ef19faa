"""Reads the configuration from one TOML file, any key of which the environment can override."""

from dataflows.settings.loading import load_settings
from dataflows.settings.root import Settings

__all__ = ["Settings", "load_settings"]
