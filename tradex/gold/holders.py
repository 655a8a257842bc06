"""Which dataset, report or metric holds a series, or may come to."""

import re

from tradex.config.datasets import Dataset
from tradex.errors import ConfigError, suggest
from tradex.expressions.metrics.parser import SeriesRef
from tradex.gold.producer import Needs
from tradex.gold.published import Published

_CHOICES_SHOWN = 6


def add_series(needs: Needs, published: Published, ref: SeriesRef) -> list[str]:
    """Note where a series is, or where it may come to be. Returns those that hold it now."""
    places = places_of(published, ref)
    if not places:
        needs.missing[str(ref)] = future_holders(published, ref)
    elif len(places) == 1:
        needs.providers[str(ref)] = places[0]
    elif needs.error is None:
        choices = " or ".join(f"`{holder}:{ref.code}`" for holder, _ in places)
        needs.error = ConfigError(f'The series "{ref}" is in {len(places)} datasets. Say which: {choices}.')
    holders = [holder for holder, _ in places]
    needs.inputs += holders or needs.missing[str(ref)]
    return holders


def places_of(published: Published, ref: SeriesRef) -> list[tuple[str, str]]:
    """Each (input, code) that a series could be."""
    if str(ref) in published.definition.metrics:
        return [(str(ref), str(ref))]
    if ref.dataset and ref.dataset in published.holders.get(ref.code, ()):
        return [(ref.dataset, ref.code)]
    return [(holder, str(ref)) for holder in published.holders.get(str(ref), ())]


def future_holders(published: Published, ref: SeriesRef) -> list[str]:
    """The datasets and reports whose definitions allow a series that none of them has yet."""
    definition, sources, code = published.definition, published.series_sources, str(ref)
    if ref.dataset in sources:
        sources, code = [ref.dataset], ref.code

    def may_bring(source: str) -> bool:
        if dataset := definition.datasets.get(source):
            return _may_hold(dataset, code)
        output = definition.reports[source].series
        return output is not None and _fits(output.code, code)

    return list(filter(may_bring, sources))


def explain_unknown(published: Published, reader: str, code: str) -> str:
    """Tell the user that nothing holds a series, and what may have been meant."""
    found = published.get(code) if code in published.series_sources else None
    if found and found.series_codes:
        choices = ", ".join(f"`{code}:{held}`" for held in found.series_codes[:_CHOICES_SHOWN])
        more = ", …" if len(found.series_codes) > _CHOICES_SHOWN else "."
        return f'"{code}" holds series, and is not one. Name one of them: {choices}{more}'
    known = [*published.holders, *(other for other in published.definition.metrics if other != reader)]
    if ":" in code:
        known += [f"{holder}:{held}" for held, holders in published.holders.items() for holder in holders]
    return f'there is no series "{code}".{suggest(code, known)}'


def _may_hold(dataset: Dataset, code: str) -> bool:
    prefix = dataset.prefix or ""
    if dataset.series:
        return any(_fits(prefix + spec.code, code) for spec in dataset.series.values())
    return _fits(prefix + "{code}", code)


def _fits(template: str, code: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, re.split(r"(?:\{[^{}]*\})+", template))), code, re.DOTALL))
