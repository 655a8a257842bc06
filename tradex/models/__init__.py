"""The ledger, and all of its SQL. Functions take a transaction, and take and give typed rows.

- The connection and the schema: `ledger`, `migrations`, `tables`, `states` and `statements`.
- Work under way: `jobs`, `runs`, `steps`, `barriers` and `definitions`.
- The index of the store: `nodes`, `dataset_state`, `bronze_runs`, `source_files` and `results`.
- Metrics and events: `catalog`, `updates`, `event_log` and `outbox`.
- Across those: `history` for people, and `audit` and `upkeep` for maintenance.

A transition names in its WHERE the state that it leaves, so one that comes too late changes nothing.
"""
