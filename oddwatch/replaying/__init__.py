"""Runs the flow over a source with an end, for `replay` and `backtest`."""
