"""The rows that may be totals, by their words or their blanks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import Mask
from tradex.readers.headers import is_value
from tradex.readers.values import cells


class LabelKind(Enum):
    TOTAL = auto()
    TOTAL_OF = auto()  # Total: Account
    BALANCE = auto()
    AVERAGE = auto()
    MENTION = auto()  # Total Care, North total
    DIFFERENCE = auto()  # Net Income
    BLANK = auto()


_WORD = (
    r"((grand|overall|report|page)[ -]|sub[ -]?)?(totals?|totales|totale|totaal|totalt|totais|totaux)|"
    r"sum|(gesamt|zwischen)?summe|gesamt|insgesamt|suma|soma|sous-total|razem|итого|всего|合計|合计|小計|小计|总计|"
    r"總計|総計|합계|소계|summa|celkem|(genel )?toplam|összesen|yhteensä|ukupno|jumlah|gesamtergebnis|σύνολο"
)
_LABELS = {
    LabelKind.TOTAL: rf"\*{{0,3}} ?({_WORD})( general| général| geral| result)?( ?\(.*\))? ?[:*]*",
    LabelKind.TOTAL_OF: rf"({_WORD})( ?: ?| for | - | of \d).+|.+ sub-?total:?|results (from|of|for) \d+ .+",
    LabelKind.BALANCE: (
        r"((opening|closing|beginning|starting|ending|previous|initial|final) balance|"
        r"(balance )?(brought|carried) forward|balance (forward|[bc]/[fd])|saldo (inicial|final|anterior)|"
        r"(anfangs|end|schluss)saldo|(alter|neuer) (saldo|kontostand)|kontostand|solde (initial|final|précédent)|"
        r"saldo (do dia|del d[ií]a)|daily balance|tagessaldo|(ancien|nouveau) solde)"
        r"( (as of|as at|at|on|for|from|per|brought|carried|[bc]/[fd]|am|vom|zum|em|al|au|del?|en)\b.*| ?[-:(\d].*)?"
    ),
    LabelKind.AVERAGE: r"(average|mean|promedio|durchschnitt):?",
    LabelKind.MENTION: rf"({_WORD}) .+|.+ ({_WORD})(:| .+)?|\S+(total|summe)|overall|summary|ytd",
}
_ANY_LABEL = "(?i)^(" + "|".join(_LABELS.values()) + ")$"
BARE_TOTAL = f"(?i)^({_LABELS[LabelKind.TOTAL]})$"
# These count only below other totals.
_DIFFERENCE = (
    r"(gross|net|operating)( [a-z]+)? (profit|income|loss|margin|earnings|result|revenue|sales|assets)( ?[/(].*)?|"
    r"(profit|income|loss|earnings|result)( ?[/(]\S+)? (before|after|for the) .+|ebit(da)?"
)
# Pivot tables call a total All, and SAP gives it stars. Both are common in data, so the table must end with one.
_MARGIN = r"all( [a-z]+s)?|\*{1,6}"
_SUBJECT = re.compile(rf"^({_WORD})( ?: ?| for | - | )| (sub-?)?({_WORD}):?$", re.IGNORECASE)
# Max and Min are also names, so these count only below a closing total.
_STATISTIC = re.compile(
    r"(average|avg|mean|median|m(ax|in)(imum)?|count|st(andar)?d?\.? ?dev(iation)?)\.?:?", re.IGNORECASE
)
_FOOTER_ROWS = 10
# Every label holds one of these, which are quicker to look for.
_STEMS = (
    *(
        "tota",
        "sum",
        "soma",
        "gesamt",
        "razem",
        "итого",
        "всего",
        "計",
        "计",
        "balance",
        "forward",
        "saldo",
        "kontostand",
    ),
    *("solde", "average", "mean", "overall", "ytd", "promedio", "durchschnitt", "results "),
    *("합계", "소계", "celkem", "toplam", "összesen", "yhteensä", "ukupno", "jumlah", "σύνολο"),
)
# A table that has subtotals ends with one, or starts with one.
_END_ROWS = 40
# In a longer table, a blank in the first or last row is no reason to add everything up.
_REPORT_ROWS = 20_000
# The parts may have been rounded after they were added.
ROUNDING = 0.011


def names_measures(header: str) -> bool:
    """Whether each row under such a header is a measure of its own, as Total users is, so that nobody adds them up."""
    return (
        re.fullmatch(r"(metric|kpi|measure|indicator|variable|statistic|test)s?([ _]name)?", header, re.I) is not None
    )


def suspect_labels(has_margins: bool) -> str:
    """The pattern of the labels that are looked into, in a table that `may_have_totals`."""
    return f"{_ANY_LABEL}|^({_DIFFERENCE})$" + f"|^({_MARGIN})$" * has_margins


def subject_of(label: str) -> str:
    """What a label names the total of."""
    return _SUBJECT.sub("", label, count=1)


def kind_of_label(text: str) -> LabelKind:
    patterns = (*_LABELS.items(), (LabelKind.MENTION, _MARGIN), (LabelKind.DIFFERENCE, _DIFFERENCE))
    return next((kind for kind, pattern in patterns if re.fullmatch(pattern, text, re.IGNORECASE)), LabelKind.BLANK)


def is_margin(text: str | None) -> bool:
    return re.fullmatch(f"(?!all other)({_MARGIN})", text or "", re.IGNORECASE) is not None


def ends_in_margin(columns: Sequence[pa.Array]) -> bool:
    labels = columns[0]
    return pa.types.is_string(labels.type) and is_margin(labels[-1].as_py()) and not is_margin(labels[0].as_py())


def is_total_label(text: str) -> bool:
    return re.fullmatch(_ANY_LABEL, text) is not None


def may_have_totals(columns: Sequence[pa.Array]) -> bool:
    """A quick look at both ends of a batch."""
    rows = len(columns[0]) if len(columns) > 1 else 0
    if rows < 2:
        return rows == 1 and is_total_label(str(columns[0][0].as_py()))
    if unlabelled_rows(columns, [0, rows - 1]) or ends_in_margin(columns) or is_null_label(columns, rows - 1):
        return True
    if summing_rows(columns):
        return True
    texts = [column for column in columns if pa.types.is_string(column.type)]
    ends = texts if rows <= 2 * _END_ROWS else [end for c in texts for end in (c[:_END_ROWS], c[-_END_ROWS:])]
    text = b"".join(cells.raw(end)[1].tobytes() for end in ends).decode(errors="ignore").lower()
    return any(stem in text for stem in _STEMS) and bool(cells.matches(pa.concat_arrays(ends), _ANY_LABEL).any())


def summing_rows(columns: Sequence[pa.Array]) -> list[int]:
    """The first or last row of a short table, if under any label it has the sum of a column of plain numbers."""
    rows = len(columns[0])
    if not 3 < rows < _REPORT_ROWS:
        return []
    found = set()
    for column in (column for column in columns[1:] if column.type in (pa.string(), pa.float64())):
        try:
            first, second, before, last = (float(column[row].as_py()) for row in (0, 1, -2, -1))
        except (TypeError, ValueError):
            continue
        # Four cells spare most columns the sum.
        for row, own, others in ((0, first, (second, before, last)), (rows - 1, last, (first, second, before))):
            if own >= sum(others) - ROUNDING > 0 and (numbers := cells.try_cast(column, pa.float64())) is not None:
                found |= {row} if abs(pc.sum(numbers).as_py() - 2 * own) <= ROUNDING else set()
    return sorted(found)


def is_null_label(columns: Sequence[pa.Array], row: int) -> bool:
    """A query's grand total has NULL for its first label."""
    labels = columns[0]
    return len(labels) < _REPORT_ROWS and pa.types.is_string(labels.type) and labels[row].as_py() == "NULL"


def footer_rows(columns: Sequence[pa.Array], live: Sequence[int], labels: Mapping[int, int]) -> dict[int, int]:
    """The last rows, where they follow a total and are laid out as it is, each with the column of its label."""

    def is_indented(row: int, column: int) -> bool:
        return column > 0 and not any(other[row].is_valid for other in columns[:column])

    for at in range(max(len(live) - _FOOTER_ROWS, 2), len(live) - 1):
        total, column = live[at], labels.get(live[at], -1)
        if column < 0 or kind_of_label(columns[column][total].as_py()) not in (LabelKind.TOTAL, LabelKind.TOTAL_OF):
            continue
        stands_apart = is_indented(total, column) and cells.present(columns[0])[live[:at]].all()
        below = {row: columns[column][row].as_py() or "" for row in live[at + 1 :]}
        found = [
            row
            for row, text in below.items()
            if _STATISTIC.fullmatch(text)
            or (stands_apart and is_indented(row, column) and text and not is_value(text))
            or (labels.get(row) == column and kind_of_label(text) is LabelKind.TOTAL_OF and ":" in text)
        ]
        if all(row in found or labels.get(row) == column for row in below):
            return dict.fromkeys(found, column)
    return {}


def heading_rows(columns: Sequence[pa.Array], skipped: Mask) -> list[int]:
    """The rows that have only a name in their first cell, or a name and no second cell above a row with no first."""
    if len(columns) < 2 or not columns[1].null_count:
        return []
    first, second = (cells.present(column) for column in columns[:2])
    is_alone = ~np.logical_or.reduce([cells.present(column) for column in columns[1:]])
    is_above_blank = np.append(~first[1:] & ~skipped[1:], False)
    is_laid_out = first & ~second & ~skipped & (is_alone | is_above_blank)
    return np.flatnonzero(is_laid_out & cells.matches(columns[0], r"\pL\pL")).tolist()


def unlabelled_rows(columns: Sequence[pa.Array], rows: Iterable[int]) -> list[int]:
    """Of those rows, the ones that are blank in a column that nearly all others fill, and are not empty."""
    asked = columns if len(columns[0]) < _REPORT_ROWS else columns[:1]
    gappy = [column for column in asked if 0 < column.null_count <= min(_END_ROWS, len(column) * 2 // 3)]
    return [row for row in rows if not all(c[row].is_valid for c in gappy) and any(c[row].is_valid for c in columns)]
