"""What a delivery means for a table's stored rows, one module for each rule."""
