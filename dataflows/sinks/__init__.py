"""Where outcomes go: Kafka, files and metrics."""
