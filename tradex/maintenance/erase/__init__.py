"""Erasing rows from everything that is stored."""
