"""Look at the files, and write the project file."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from importlib.resources import files
from pathlib import Path

from msgspec import Struct, field

from tradex.config.datasets import ReadHints
from tradex.config.definition import PROJECT_FILE
from tradex.errors import ConfigError, DataError
from tradex.limits import MIB
from tradex.plurals import counted
from tradex.readers.formats.base import DataFile
from tradex.readers.formats.feeds import FeedDocument, read_feed
from tradex.readers.problems import Offer, SeveralPartsError
from tradex.readers.series.codes import COLUMN
from tradex.readers.series.reader import looks_like_series
from tradex.readers.streams import Bytes
from tradex.sources.files import find
from tradex.starter import file_names
from tradex.starter.advice import Advice
from tradex.starter.data_files import data_files, shown
from tradex.starter.dbt import DBT_FILE, DbtProject
from tradex.starter.project_text import SCHEMA_FILE, project_text
from tradex.starter.proposals import Proposal, Setting
from tradex.starter.series_datasets import propose_series
from tradex.starter.series_files import SeriesFile, lists_payments, survey_series, telling_columns
from tradex.starter.table_datasets import propose_tables
from tradex.starter.table_files import TableFile, survey_table
from tradex.starter.timezones import shown_timezone

_MOST_PARTS = 12


class Started(Struct):
    proposals: list[Proposal]
    left_out: list[str]
    timezone: Setting


class _Survey(Struct):
    folder: Path
    series: list[SeriesFile] = field(default_factory=list)
    tables: list[TableFile] = field(default_factory=list)
    # Path -> number of entries.
    feeds: dict[str, int] = field(default_factory=dict)
    # These do no harm where a glob finds them.
    empty: set[str] = field(default_factory=set)
    left_out: list[str] = field(default_factory=list)

    def add(self, path: str, is_named: bool, picks: Sequence[Offer] = ()) -> None:
        """`picks` are the hints that choose one of the file's parts. Each part becomes a dataset."""
        location, advice = self.folder / path, Advice(shown(path))
        for pick in picks:
            advice.take_hint(pick)
        try:
            file = DataFile(Bytes(location, advice.path), ReadHints(), "UTC", lambda rows: 0)
            if FeedDocument.recognises(file):
                self.feeds[path] = read_feed(location, advice.path, "UTC").num_rows
                return
            advice.take_stated(file.text.start())
            if not self._add_series(path, deepcopy(advice)):
                self._add_table(path, is_named, advice)
        except SeveralPartsError as error:
            is_new = len(error.parts) <= _MOST_PARTS and error.parts[0].key not in advice.read
            self.left_out += [] if is_new else [str(error)]
            for part in error.parts if is_new else ():
                self.add(path, is_named, [*picks, part])
        except DataError as error:
            self.left_out.append(str(error).replace(" Nothing was published.", ""))
        except OSError as error:
            self.left_out.append(f"{advice.path} cannot be opened: {error.strerror}.")

    def _add_series(self, path: str, advice: Advice) -> bool:
        location = self.folder / path
        try:
            if not advice.follow(lambda: looks_like_series(location, advice.path, advice.hints)):
                return False
            if lists_payments(file := survey_series(location, path, advice)):
                return False
            self.series.append(file)
        except SeveralPartsError:
            raise
        except DataError:
            return False
        return True

    def _add_table(self, path: str, is_named: bool, advice: Advice) -> None:
        table = survey_table(self.folder / path, path, advice)
        if not table.rows:
            self.empty.add(shown(path))
            raise DataError(f"{shown(path)} has no rows.")
        if len(table.columns) == 1 and not is_named and not path.lower().endswith(".csv"):
            raise DataError(f"{shown(path)} has one column, and may not be data.")
        self.tables.append(table)

    @property
    def files(self) -> list[SeriesFile | TableFile]:
        return [*self.series, *self.tables]

    def proposals(self) -> list[Proposal]:
        # A quiet day's file of events can pass for series.
        events = [(file_names.undated(table.path), table.advice.read) for table in self.tables]
        for file in [file for file in self.series if (file_names.undated(file.path), file.advice.read) in events]:
            self.series = [other for other in self.series if other is not file]
            self._add_table(file.path, True, Advice(file.advice.path, read=file.advice.read))
        named = {}
        for file, column in telling_columns(self.series):
            file.advice.settings["code"] = f"{{{column}}}.{COLUMN}"
            named[id(file)] = survey_series(self.folder / file.path, file.path, file.advice)
        self.series = [named.get(id(file), file) for file in self.series]
        if any(file.advice.guess.name for file in self.files):
            for own in self.files:
                content = Bytes(self.folder / own.path, own.advice.path)
                own.advice.needs_utf8 = not (own.advice.guess.name or all(map(bytes.isascii, content.chunks(MIB))))
        return [
            *propose_tables(sorted(self.tables, key=lambda table: table.path)),
            *propose_series(self.series),
            *(_feed(path, entries) for path, entries in self.feeds.items()),
        ]


def _tables_at(url: str, folder: Path) -> list[Proposal]:
    from tradex.starter.database_datasets import propose_from_database

    if not (proposals := propose_from_database(url, folder)):
        raise DataError("The database has no table that this user may see. Nothing was written.")
    return proposals


def _feed(path: str, entries: int) -> Proposal:
    return Proposal(file_names.title([path]), [path], f"a feed of {counted(entries, 'item')}", source="feed")


def start_project(folder: Path, sources: Sequence[str], report: Callable[[str], None]) -> Started:
    """`sources` are files, folders and the URLs of databases. With none, the files are those in the folder.

    A dbt project gives its seeds and models, and has no other data unless that is named.
    """
    folder = folder.expanduser().resolve()
    target = folder / PROJECT_FILE
    if target.exists() or target.is_symlink():
        raise ConfigError(f"{target} exists, and was left as it is. Edit it, or move it away to start again.")
    survey, named = _Survey(folder), [Path(source) for source in sources if "://" not in source]
    dbt = DbtProject(folder) if (folder / DBT_FILE).is_file() else None
    seeds = {seed.files[0]: seed for seed in dbt.seeds()} if dbt else {}
    found = data_files(folder, named) if named or (folder.is_dir() and not (sources or dbt)) else {}
    for path in filter(lambda path: path not in seeds, found):
        report(shown(path))
        survey.add(path, found[path])
    proposals = survey.proposals()
    if named and not (proposals or seeds):
        reasons = " ".join(survey.left_out[:3]) or "There is no CSV, JSON, Parquet, workbook or feed there."
        raise DataError(f"{reasons} Nothing was written.")
    tables = [proposal for source in sources if "://" in source for proposal in _tables_at(source, folder)]
    _name(proposals := proposals + tables)

    def matching(pattern: str) -> set[str]:
        return {file.location.removeprefix(f"{folder}/") for file in find(pattern, folder)} - survey.empty

    for proposal in filter(lambda proposal: proposal.files, proposals):
        proposal.patterns = file_names.patterns(proposal.files, matching, are_events=proposal.day is not None)
        if proposal.day and len(proposal.files) == 1:
            proposal.patterns = [file_names.with_rotated(pattern, matching) for pattern in proposal.patterns]
        if proposal.day and len(proposal.patterns) > 1:
            proposal.remark += " A file of another name, such as a new shop's, must be added to its patterns."
        if any(file_names.ANY_WORD in pattern for pattern in proposal.patterns):
            proposal.questions.append("its pattern takes any word for a month. Keep other files of such names apart.")
    if dbt:
        proposals += seeds.values()
        survey.left_out += dbt.name_sources(proposals)
    timezone = shown_timezone([(folder / file.path, file.advice) for file in survey.files])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with target.open("x", encoding="utf-8") as file:
            title = file_names.title([f"{folder.name}.dir"])
            file.write(project_text(title, timezone, dbt.settings() if dbt else {}, proposals, survey.left_out))
        if not (schema := folder / SCHEMA_FILE).exists() and not schema.is_symlink():
            schema.write_bytes(files("tradex").joinpath("tradex.schema.json").read_bytes())
        _keep_out_of_git(folder)
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}. Name another folder with -C.") from error
    return Started(proposals, survey.left_out, timezone)


def _keep_out_of_git(folder: Path) -> None:
    """The store, and the schema that `tradex schema` prints again, do not belong in a repository."""
    target = folder / ".gitignore"
    if not target.is_symlink():
        old = target.read_bytes() if target.exists() else b""
        if missing := [line for line in (b".tradex/", SCHEMA_FILE.encode()) if line not in old.splitlines()]:
            with target.open("ab") as file:
                file.write(b"\n" * (old[-1:] not in b"\n") + b"\n".join(missing) + b"\n")


def _name(proposals: Sequence[Proposal]) -> None:
    """A dataset's name hides a series of that name, so it may be only that of its own one series."""
    taken = {code.casefold() for proposal in proposals if len(proposal.codes) > 1 for code in proposal.codes}
    sole = {proposal.codes[0]: proposal for proposal in proposals if len(proposal.codes) == 1}
    for proposal in proposals:
        name = proposal.name.lower()
        is_anothers = sole.get(name, proposal) is not proposal
        proposal.name = file_names.unused(f"{name}_data" if is_anothers or name in taken else name, taken)
        taken.add(proposal.report.casefold())
