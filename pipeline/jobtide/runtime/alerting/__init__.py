"""Runs the alert engine: the live role, its outbox, the delivery of alerts, and reading past events."""
