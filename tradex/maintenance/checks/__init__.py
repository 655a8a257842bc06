"""What `tradex verify` checks."""
