"""Keeping databases, folders and workbooks equal to what is published."""
