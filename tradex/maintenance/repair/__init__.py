"""What `tradex rebuild` repairs: from a copy that has the right bytes, or else by computing again."""
