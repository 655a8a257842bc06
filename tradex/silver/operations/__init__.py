"""The ways to change a dataset, one module each."""
