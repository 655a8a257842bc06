"""The `database` source: a table or a query, read from one snapshot into Parquet pages."""
