"""Metrics: formulas over series."""
