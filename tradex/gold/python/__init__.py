"""Reports that a Python function of the project computes."""
