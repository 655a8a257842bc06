"""A JSON field that is null in some records and an object in others. Its own column then has only the nulls."""

import pyarrow as pa

from tradex.publish.attention import Notice
from tradex.silver import attention
from tradex.silver.draft import Draft
from tradex.silver.readership import OBJECT, matters
from tradex.silver.replay import Replay


def note(replay: Replay, draft: Draft) -> list[str]:
    """Keep a notice on each such column, for whatever may come to read it. Returns warnings for those that are read."""
    notices = []
    for blank in (column.name for column in draft.schema if column.type == pa.null()):
        if field := next((name for name in draft.schema.names if name.startswith(f"{blank}.")), None):
            message = (
                f'"{blank}" is blank in every row, since an object gives only its fields as columns. '
                f'To tell whether a record has the object, read one of those, such as "{field}".'
            )
            notices.append(Notice(kind=OBJECT, subject=f'"{blank}"', message=message, column=blank))
    attention.clear_all(draft, OBJECT)
    for notice in notices:
        attention.add(draft, notice)
    return [notice.message for notice in notices if matters(replay.definition, replay.name, notice)]
