"""Comparison: state and observations in, events out. Knows no format."""
