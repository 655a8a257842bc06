"""The demo's few orders, and the changes to them that come later."""

from pathlib import Path

REPORT = "catering_days"
CHANGES = (
    "Order 2 is revised from 80.00 to 95.00.",
    "Order 3 is deleted.",
    "A late file brings order 5, of 60.00 on 2 June, and an old state of order 2, which must not win.",
)

_HEADER = "order_id,day,amount,status,changed_at\n"
_FIRST = """\
1,2025-06-02,120.00,placed,2025-05-26 09:00
2,2025-06-02,80.00,placed,2025-05-27 14:30
3,2025-06-03,200.00,placed,2025-05-28 10:15
4,2025-06-03,45.00,placed,2025-05-28 16:40
"""
_LATER = {
    "2_changes.csv": "2,2025-06-02,95.00,placed,2025-05-30 08:20\n3,,,deleted,2025-05-30 11:05\n",
    "3_late.csv": "5,2025-06-02,60.00,placed,2025-05-27 09:45\n2,2025-06-02,70.00,placed,2025-05-27 11:00\n",
}


def write_orders(folder: Path) -> None:
    (folder / "data/catering").mkdir(parents=True, exist_ok=True)
    (folder / "data/catering/1_orders.csv").write_text(_HEADER + _FIRST)


def write_changes(folder: Path) -> bool:
    """Add the later files. False if they have come before."""
    missing = {path: rows for name, rows in _LATER.items() if not (path := folder / "data/catering" / name).exists()}
    for path, rows in missing.items():
        path.write_text(_HEADER + rows)
    return bool(missing)
