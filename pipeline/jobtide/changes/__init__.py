"""Compares observations with the stored state and produces events. It does not depend on any input format."""
