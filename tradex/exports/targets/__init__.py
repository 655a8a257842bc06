"""The kinds of place that an export writes to."""
