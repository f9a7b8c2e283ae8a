"""Connectors move bytes. They know files, commands, HTTP and Kafka, and no scheduler."""
