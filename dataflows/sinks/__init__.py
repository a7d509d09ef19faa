"""Writes outcomes to Kafka, files, PostgreSQL and webhooks."""
