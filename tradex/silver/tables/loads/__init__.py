"""What a delivery means under each `load`, one module each."""
