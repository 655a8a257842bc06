"""Arrow into bytes: text, files and workbooks."""
