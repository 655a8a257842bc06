"""What the name of a table's column suggests. Names only rank what the values already allow."""

import re

from tradex.readers.series.vocabulary import names_time, words

_ID = r"(?P<subject>.*?) ?\b(id|uuid|guid|key|code|codigo|no|nr|nro|num|number|ref|sku)|(id|cod|nro) (?P<after>.+)"
_EVENTS = (
    r"transaction|txn?|trans|order|invoice|receipt|ticket|sale|payment|purchase|event|trade|booking|line|row|record|"
    r"entry|trip|ride|visit|shipment|refund|transfer|message|venta|factura|pedido|operacion|transaccion"
)
_PLANS = r"budget|forecast|target|plan|presupuesto"
_THINGS = (
    r"(user|customer|client|member|account|employee|staff|supplier|vendor|store|shop|branch|outlet|product|item|"
    r"article|voucher|cliente|usuario|tienda|sucursal|producto)"
)
_PARTS = r"\b(items?|lines?|details?|detalles?)\b"
_NOT_WHEN = (
    r"birth|\bdob\b|nacimiento|regist|sign ?up|joined|since|open(ed|ing)|founded|hired|launch|"
    r"available|valid|expir|\bdue\b"
)
_LATER = r"updated|modified|ship|deliver|closed|cancel|\bend|export|load"
_MONEY = (
    r"\b(amount|amt|price|cost|subtotal|revenue|fees?|fare|tip|tax|vat|paid|profit|balance|salary|debit|credit|"
    r"importe|monto|precio|costo|betrag|preis|prix|montant|usd|eur|gbp|ars)\b"
)
# These are money only where they have cents.
_MAYBE_MONEY = r"\b(total|sales|discount|payment|net|gross|spend|charge|income|refund|venta|descuento)\b"
_NOT_MONEY = r"\b(id|code|no|count|qty|quantity|units|rate|ratio|pct|percent|share|index|type|kg|weight|score|cents)\b"
_TAKINGS = (r"\b(final|net|grand)\b", r"\b(total|revenue|sales)\b", r"\b(amount|amt|subtotal|importe|monto|betrag)\b")
_NOT_TAKINGS = r"\b(unit|discount|tax|vat|tip|fees?|cost|balance)\b"


def _has(pattern: str, name: str) -> bool:
    return re.search(pattern, words(name)) is not None


def id_subject(name: str) -> str | None:
    """What a column identifies: "store" for store_id, "" for id, and None if it is no id."""
    match = re.fullmatch(_ID, words(name))
    return (match["subject"] or match["after"] or "") if match else None


def is_own_id(name: str, title: str, is_first: bool, has_time: bool) -> bool:
    """Whether an id can be the row's own, and not that of something the row refers to."""
    subject = id_subject(name)
    if subject is None:
        return False
    if not subject:
        return words(name) in ("id", "uuid", "guid") or (is_first and not has_time)
    if has_time and _has(_PARTS, title) and not _has(_PARTS, subject):
        return False
    is_event = re.fullmatch(_EVENTS, subject) is not None
    is_titled = re.search(rf"\b{re.escape(subject)}(e?s)?$", words(title)) is not None
    return is_titled or (is_first and not has_time) or (is_event and (is_first or not _has(_EVENTS, title)))


def kinds_of_event(name: str) -> frozenset[str]:
    """The words in a name that say what happened or is planned, such as "refund"."""
    return frozenset(re.findall(rf"\b({_EVENTS}|{_PLANS})e?s?\b", words(name)))


def lists_things(title: str, key: str) -> bool:
    """Whether a table with this key lists people, places or goods, whatever dates it has."""
    return re.fullmatch(rf"(.* )?{_THINGS}e?s?", id_subject(key) or words(title)) is not None


def time_rank(name: str) -> int | None:
    """How well a column suits as the time of an event: 0 is best, and None not at all."""
    if _has(_NOT_WHEN, name):
        return None
    return 2 if _has(_LATER, name) else 0 if names_time(name) or _has(rf"created|{_EVENTS}", name) else 1


def names_money(name: str, has_cents: bool) -> bool:
    return not _has(_NOT_MONEY, name) and (_has(_MONEY, name) or (has_cents and _has(_MAYBE_MONEY, name)))


def takings(money: list[str], numbers: list[str]) -> list[str]:
    """The column of money that is worth adding up, or else a quantity and its price."""
    amounts = [name for best in _TAKINGS for name in money if _has(best, name) and not _has(_NOT_TAKINGS, name)]
    quantities = [name for name in numbers if words(name) in ("quantity", "qty", "units", "cantidad")]
    prices = [name for name in money if words(name) in ("price", "unit price", "precio", "precio unitario")]
    return amounts[:1] or ([quantities[0], prices[0]] if quantities and prices else [])
