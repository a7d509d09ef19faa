"""The only package that knows how Bytewax behaves: adapters, signals and worker processes."""
