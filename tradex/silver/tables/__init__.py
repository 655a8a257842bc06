"""How deliveries change a table."""
