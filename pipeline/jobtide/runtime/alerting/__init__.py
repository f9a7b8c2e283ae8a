"""The shells around the alert engine: its config, the live role, delivery, and the back-test."""
