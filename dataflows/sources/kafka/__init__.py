"""Reads Kafka topics."""
