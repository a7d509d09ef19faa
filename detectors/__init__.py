"""Statistics and learning on NumPy arrays: no I/O, wall clock, Kafka, Bytewax or metrics."""
