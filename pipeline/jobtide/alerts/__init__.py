"""Turns events and the current time into alerts, with no I/O. The alert role and the back-test both use it."""
