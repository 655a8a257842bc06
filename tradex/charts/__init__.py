"""Charts of series, metrics and reports: what to draw, and drawing it in a terminal, an image or a page."""
