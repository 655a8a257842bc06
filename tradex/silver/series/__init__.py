"""How deliveries change series, and their history."""
