"""Fills a lake from saved files, from a raw archive or from accounting."""
