"""Series files as datasets: one for each source of series, so that each has its own watermark."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from tradex.clock import day_start
from tradex.errors import DataError
from tradex.periods import period_end
from tradex.plurals import counted
from tradex.readers.series.vintages import HEADERS, file_vintage
from tradex.starter import file_names
from tradex.starter.advice import add_reading_settings
from tradex.starter.proposals import Proposal, Setting
from tradex.starter.series_files import SeriesFile, differences, hold_the_same_series, is_generic

Group = list[SeriesFile]

# Past this many in one folder, a dataset for each would make the project file long.
_MOST_APART = 12
_MOST_COMPARED = 20
_REASONS = {
    "code": "the columns that tell one series from another",
    "vintage": "when each value was published",
    "time": "the first of several columns of dates",
}


def propose_series(files: Sequence[SeriesFile]) -> list[Proposal]:
    groups = _groups(files)
    holders = Counter(code for group in groups for code in _codes(group))
    alike: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        first = group[0]
        clashes = _clashes(group, holders)
        is_shared = any(holders[code] > 1 for code in _codes(group))
        # {stem} would make a series of its own from each download.
        has_downloads = len(group) > 1 or file_names.is_dated(first.path)
        alone = id(group) if (has_downloads if clashes else is_shared) else None
        folder = PurePosixPath(first.path).parent
        alike[folder, first.shape, repr(first.advice.read), *first.advice.settings.items(), clashes, alone].append(
            group
        )
    proposals, labels = [], _labels(groups)
    for similar in alike.values():
        clashes = _clashes(similar[0], holders)
        if len(similar) > _MOST_APART:
            proposals.append(_together(similar, clashes))
        else:
            proposals += [_apart(group, labels[id(group)], clashes) for group in similar]
    return proposals


def _clashes(group: Group, holders: Counter[str]) -> bool:
    """A few codes in common with another dataset are chance, and `dataset:CODE` tells them apart."""
    shared = [code for code in _codes(group) if holders[code] > 1]
    return any(map(is_generic, shared)) or len(shared) * 2 >= len(_codes(group))


def _groups(files: Sequence[SeriesFile]) -> list[Group]:
    groups: list[Group] = []
    by_family: dict[str, list[Group]] = defaultdict(list)
    by_code: dict[str, dict[int, Group]] = defaultdict(dict)
    for file in files:
        near = [group for code in file.codes[:_MOST_COMPARED] for group in by_code[code].values()]
        candidates = {id(group): group for group in (*by_family[file.family], *near[-_MOST_COMPARED:])}
        home = next((group for group in candidates.values() if hold_the_same_series(group[-1], file)), None)
        if home is None:
            groups.append(home := [])
            by_family[file.family].append(home)
        home.append(file)
        for code in file.codes:
            by_code[code][id(home)] = home
    return groups


def _codes(group: Group) -> list[str]:
    return sorted({code for file in group for code in file.codes})


def _labels(groups: Sequence[Group]) -> dict[int, str]:
    """A different word for each group, by its id. The tables of one file are several groups with one path."""
    titles = [file_names.title([file.advice.named(file.path) for file in group]) for group in groups]
    folders: dict[str, set[str]] = defaultdict(set)
    for group, title in zip(groups, titles, strict=True):
        folders[title].add(PurePosixPath(group[0].family).parent.name)
    labels: dict[int, str] = {}
    taken: set[str] = set()
    for group, title in zip(groups, titles, strict=True):
        folder = PurePosixPath(group[0].family).parent.name
        wanted = f"{folder[:20]}_{title}" if folder and len(folders[title]) > 1 else title
        labels[id(group)] = file_names.unused(wanted, taken)
    return labels


def _apart(group: Group, label: str, clashes: bool) -> Proposal:
    codes, naming = _codes(group), []
    why = "other files use the same header for other series"
    if clashes and len(codes) == 1:
        naming, codes = [Setting("series", {codes[0]: label}, why)], [label]
    elif clashes:
        naming, codes = [Setting("prefix", f"{label}.", why)], [f"{label}.{code}" for code in codes]
    proposal = _proposal(label, group, codes, naming)
    _add_revisions(proposal, group)
    return proposal


def _together(groups: Sequence[Group], clashes: bool) -> Proposal:
    files = [file for group in groups for file in group]
    codes, naming = _codes(files), []
    if clashes:
        naming = [Setting("prefix", "{stem}.", "each file's name goes before its headers")]
        codes = [f"{PurePosixPath(file_names.split_ending(f.path)[0]).name}.{code}" for f in files for code in f.codes]
    proposal = _proposal(file_names.title([file.path for file in files]), files, codes, naming)
    _add_revisions(proposal, [])
    return proposal


def _proposal(name: str, files: Group, codes: list[str], naming: list[Setting]) -> Proposal:
    listed = ", ".join(codes[:3]) + ", …" * (len(codes) > 3)
    summary = f"{len(codes):,} series ({listed}) in {counted(len(files), 'file')}"
    stated = [Setting(key, value, _REASONS[key]) for key, value in files[0].advice.settings.items()]
    settings = [Setting("kind", "series"), *stated, *naming]
    proposal = Proposal(name, [file.path for file in files], summary, settings, codes=codes)
    if time := files[0].advice.settings.get("time"):
        proposal.questions.append(f'it has several columns of dates. Change time if "{time}" is the wrong one.')
    if len(codes) > 1 and all(file_names.is_dated(code) and not file_names.undated(code) for code in codes):
        proposal.questions.append("its headers are dates. If they are vintages, remove the # from vintage and series.")
        settings += [
            Setting("vintage", HEADERS, is_offer=True),
            Setting("series", {"value": name.upper()}, is_offer=True),
        ]
    add_reading_settings(proposal, [file.advice for file in files])
    return proposal


def _add_revisions(proposal: Proposal, downloads: Group) -> None:
    has_vintages = any(file.has_vintages for file in downloads)
    pairs = [] if has_vintages else list(pairwise(downloads))
    overlaps = any(len(differences(a, b)) for a, b in pairs)
    is_one_edition = len(downloads) == 1 and not has_vintages and file_names.has_sure_date(downloads[0].path)
    if (pairs or is_one_edition) and all(_is_named_for_its_release(file, overlaps) for file in downloads):
        proposal.settings.append(Setting("vintage", "filename", "each file is what was known on the date in its name"))
    elif pair := next(((a, b) for a, b in pairs if a.last > b.last and differences(a, b).any()), None):
        newer, older = (file.advice.path for file in pair)
        proposal.questions.append(
            f"where files disagree, the last in alphabetical order wins, and {older} looks older than {newer}. "
            "Put the date of each download in its name, as in 2025-03-31, and set vintage: filename."
        )
    proposal.settings.append(Setting("revisions", "latest", "a revised value replaces the old one, which is kept"))


def _is_named_for_its_release(file: SeriesFile, overlaps: bool) -> bool:
    """A name may also give the span of a file's own rows, which no vintage can be: it starts before they end."""
    try:
        stated = file_vintage(file.path, None)
    except DataError:
        return False
    start, last = int(stated.moments.micros[0]), day_start(file.last, "UTC")
    if not stated.are_periods:
        return last <= start and file_names.count_dates(file.path) <= 1
    # Files that repeat each other's rows are editions, and one may reach into its own month.
    return last < start or (overlaps and last <= period_end(start, "month", "UTC"))
