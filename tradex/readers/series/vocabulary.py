"""What the name of a column suggests in a series file. Names only rank what the values already allow."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_TIME = (
    r"(obs |observation |ref |reference |record |trade |effective |as of )?"
    r"(dates?|time|datetime|timestamp|periods?|time period|day|week|month|quarter|year|year month)( utc)?|"
    r"obs time|fecha|data|datum|periodo|periode|zeit|zeitraum|indice tiempo|tiempo|dia|mes|monat|ano|anio|"
    r"jahr|trimestre|ds|dt|d|t"
)
_OTHER_TIME = (
    r"\b(realtime|real time|vintage|updated?|released?|published|revised|modified|fetched|retrieved|end|edition|edi)\b"
)
_VALUE = r"(obs |observation |data )?value|valor|wert|valeur|val|v"
_CODE = r"(internal )?(series?|ticker|symbol)( (code|id|key|name))?|code|codigo|key|unique id|id serie"
_QUALIFIER = r"\b(status|flags?|conf|footnotes?|notes?|comments?|units?|uom|scalar|freq|frequency|source)\b"
_ID = r"(\b|iso\d?)(code|codigo|cod)\b", r"\bid\b"
_SUBJECT = r"name|nombre|variable|indicator|indicador|metric|country|pais|region|currency|moneda|location|geo"
_ATTRIBUTE = (
    r"decimals?|precision|unit mult|(power|base) ?(code|per|period|year)|scale|coordinate|sku|"
    r"(obs )?(status|conf)|.* flags?|(unix|epoch)( time(stamp)?)?|weekday|day of week"
)
_HOLDER = (
    r"(stock|company|station|sensor|meter|device|site|city|state|shop|store|fund|asset|instrument|coin|pair)( name)?"
)
_DELIVERY = r"(.+ )?(batch|run|load|job|request|export|import|upload|extract) ?id|batch|run|load|job"
_MEASURE = r"variable|indicator|indicador|metric|country|pais"
_QUOTES = {"open", "high", "low", "close", "volume", "bid", "ask"}
_RECORD = r"\b(receipt|invoice|order|ticket|transaction|txn|no|nr|num|number|ref|sku|account|customer|item|room|zip)\b"
_LEDGER = (
    r"payee|memo|narration|merchant|counterparty|action|(transaction|txn) (type|id|code)|trans code|"
    r"historico|buchungstext|verwendungszweck|beleg(datum|nummer|nr)?"
)
UNRANKED = 4


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`seriesID`, `SERIES_ID` and `<Series id>` all as `series id`."""
    spaced = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).casefold()
    return " ".join(re.findall(r"[^\W_]+", "".join(c for c in spaced if not unicodedata.combining(c))))


def _is(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, words(name)) is not None


def names_time(name: str) -> bool:
    return _is(_TIME, name) or names_sdmx_time(name)


def names_sdmx_time(name: str) -> bool:
    return _concept(name) == "TIME_PERIOD"


def names_other_time(name: str) -> bool:
    """A time that is about the observation, and is not when it applies."""
    return re.search(_OTHER_TIME, words(name)) is not None


def names_update(name: str) -> bool:
    """Unlike `names_other_time`, such a column is still the time, unless it follows labels and periods run across."""
    return "mise a jour" in words(name)


def names_vintage(name: str) -> bool:
    return _is(r"(real ?time start|vintage|edition)( date)?|edi", name)


def names_year(name: str) -> bool:
    return _is("year|yr|ano|anio|jahr|annee", name)


def names_month(name: str) -> bool:
    return _is("month|mo|mes|monat|mois", name)


def names_quarter(name: str) -> bool:
    return _is("quarter|qtr|q|trimestre|quartal", name)


def names_week(name: str) -> bool:
    return _is("(year ?|iso ?)?week|semana|woche|kw|semaine", name) or names_epi_week(name)


def names_epi_week(name: str) -> bool:
    return _is("epi ?week", name)


def names_day(name: str) -> bool:
    return _is("day|dia|tag|jour", name)


def names_value(name: str) -> bool:
    return _is(_VALUE, name)


def names_sole_value(name: str) -> bool:
    """SDMX has one measure, and everything beside it describes it."""
    return _is("obs value", name) or _concept(name) == "OBS_VALUE"


def names_unit(name: str) -> bool:
    return _is(r"units?( of measure| measure)?|uom|multiplier", _concept(name)) or names_scale(name)


def names_scale(name: str) -> bool:
    """Numbers under such a name are a unit. Those under `units` are a quantity."""
    return _is("unit mult(iplier)?|scale", _concept(name))


def names_variant(name: str) -> bool:
    """Under such a name, another label is another series."""
    return _is("(seasonal )?adjustment|seasonality", name)


def names_numbered(name: str) -> bool:
    """Things that often have a number for a name."""
    subjects = "region|country|district|sector|location|station|site|store|shop|branch|maturity|tenor"
    return _is(f"({subjects})( (no|nr|nbr|number))?", name)


def may_be_dimension(name: str) -> bool:
    """In SDMX: the id of a concept, and not its name in words, nor a column about the delivery."""
    is_id = re.fullmatch(r"[A-Z0-9_]+|[a-z0-9_]+", concept := _concept(name)) is not None
    is_about_delivery = _is(r"dataflow|structure( id| name)?|action", concept) or names_other_time(concept)
    return is_id and not is_about_delivery and not re.search("status|flag|conf|comment", words(concept))


def _concept(name: str) -> str:
    """SDMX may put a name after the id, as in `UNIT_MULT: Unit multiplier`."""
    return name.partition(":")[0]


def names_series_id(name: str) -> bool:
    return _is("series? (id|code|key)|id serie|cdid", name)


def names_id(name: str) -> bool:
    return _is(r".+ (id|code)|(id|codigo|cod)( .+)?", name) or _is(_CODE, name)


def names_code_of(name: str, code: str) -> bool:
    """Whether one column spells out what another abbreviates, as Country Name does Country Code."""
    subject = re.sub(r" ?\b(code|codigo|cod|id|key|ticker|symbol)\b ?", "", words(code))
    is_plain = subject in ("", "series", "serie", "internal series")
    title = "(name|nombre|title|label|description)"
    return _is(f"{subject}( {title})?|{title} {subject}", name) or (is_plain and _is(f"(series )?{title}", name))


def names_no_measure(name: str) -> bool:
    """Numbers under such a name identify or describe a series, and are not one."""
    is_time = names_year(name) or names_month(name) or names_quarter(name) or names_vintage(name)
    return names_id(name) or _is(_ATTRIBUTE, name) or is_time


def code_rank(name: str) -> int:
    """How well a column suits as the code of a series: 0 is best."""
    if _is(_CODE, name):
        return 0
    if re.search(_QUALIFIER, words(name)):
        return UNRANKED + 1
    found = [re.search(pattern, words(name)) is not None for pattern in _ID] + [_is(_SUBJECT, name)]
    return found.index(True) + 1 if any(found) else UNRANKED


def is_subject(name: str, label: str, file: str) -> bool:
    """Whether a label that all the rows of a file share may be what tells it from the next file."""
    rank = code_rank(name)
    if not (name and label) or rank > UNRANKED or names_other_time(name) or _is(_DELIVERY, name):
        return False
    return rank < UNRANKED or _is(_HOLDER, name) or (is_named_for(file, label) and not label[0].isdigit())


def parts_series(name: str, in_folder: bool) -> bool:
    """Whether two labels under this name cannot be of one series. A region or a currency beside a code may change."""
    subjects = f"{_SUBJECT}|{_HOLDER}" if in_folder else _MEASURE
    return _is(f"({_CODE}|{subjects})( (id|code|name))?", name)


def is_renamed(header: str, other: str) -> bool:
    """Whether one holds the words of the other, as Close Price does close."""
    ours, theirs = set(words(header).split()), set(words(other).split())
    return ours <= theirs or theirs <= ours


def are_quotes(*headers: str) -> bool:
    """Whether all are fields of a quote, of which none is another's new name."""
    return _QUOTES.issuperset(map(words, headers))


def is_named_for(file: str, label: str) -> bool:
    return bool(words(label)) and f" {words(label)} " in f" {words(file.rpartition('/')[2])} "


def name_entries(names: Sequence[str]) -> bool:
    """Only a list of transactions or holdings has such columns."""
    is_dealt = all(any(_is(pattern, name) for name in names) for pattern in ("quantity|qty|shares", "(.+ )?price"))
    return is_dealt or any(_is(_LEDGER, name) for name in names)


def names_record(name: str) -> bool:
    """Numbers under such a name count things, whatever they look like."""
    return names_id(name) or re.search(_RECORD, words(name)) is not None
