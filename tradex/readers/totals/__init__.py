"""Totals, subtotals and balances among the rows of a table."""
