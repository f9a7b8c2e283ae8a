"""Rates, charges, statements and budgets."""
