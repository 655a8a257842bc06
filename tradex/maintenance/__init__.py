"""Verify, vacuum and rebuild."""
