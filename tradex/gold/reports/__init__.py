"""The built-in reports: filters, aggregators, joins and tops."""
