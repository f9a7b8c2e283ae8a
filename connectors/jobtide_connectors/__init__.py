"""Connectors move bytes. They handle files, commands, HTTP and Kafka, and know nothing about schedulers."""
