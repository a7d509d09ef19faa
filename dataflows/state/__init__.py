"""Keeps a live run's state on disk, so that it can resume after a stop or a crash."""
