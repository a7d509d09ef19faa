"""The Bytewax flow with its settings, sources and sinks. Start reading at `flow.py`."""
