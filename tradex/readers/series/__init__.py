"""From the cells of a file to observations."""
