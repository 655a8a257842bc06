"""What `tradex vacuum` may remove."""
