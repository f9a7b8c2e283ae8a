"""Parsers for GPU samples, and the bookkeeping of what has been read from Prometheus."""
