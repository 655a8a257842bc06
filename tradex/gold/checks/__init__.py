"""Checks across rows and tables, of datasets and of results."""
