"""Reads nodes' system logs, in columns, and finds the faults in them."""
