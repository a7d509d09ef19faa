"""Reads files and Kafka topics as one ordered stream of batches."""
