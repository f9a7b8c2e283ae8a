"""Looks for figures that cannot be true. `sql/` has a query for each check, and those that prepare their tables."""
