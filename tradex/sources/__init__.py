"""Each kind of source: its settings, how it fetches, and the cursor that it leaves."""
