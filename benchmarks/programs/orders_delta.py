"""Orders in a Delta table, by month: orders_delta.py load|merge|totals TABLE [CSV]"""

import json
import sys

import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake
from pyarrow import csv

command, table, *files = sys.argv[1:]
if command == "totals":
    rows = DeltaTable(table).to_pyarrow_table(columns=["cents", "status"])
    refunded = pc.sum(pc.equal(rows["status"], "refunded")).as_py()
    print(json.dumps([rows.num_rows, pc.sum(rows["cents"]).as_py(), refunded]))
    sys.exit()
rows = csv.read_csv(files[0])
rows = rows.append_column("month", pc.add(pc.multiply(pc.year(rows["placed"]), 100), pc.month(rows["placed"])))
if command == "load":
    write_deltalake(table, rows, partition_by=["month"])
else:
    # It is told which months can hold the keys, which TradeX has to find out.
    matches = f"t.id = s.id AND t.month >= {pc.min(rows['month']).as_py()}"
    merge = DeltaTable(table).merge(rows, matches, source_alias="s", target_alias="t")
    merge.when_matched_update_all("s.updated >= t.updated").when_not_matched_insert_all().execute()
