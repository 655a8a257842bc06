"""Formulas over series."""
