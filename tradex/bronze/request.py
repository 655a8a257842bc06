"""What a job asks of one dataset."""

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.store.records import Record


class IngestRequest(Record, frozen=True, kw_only=True):
    # A name in `silver.operations.registry`.
    operation: str = "ingest"
    # Where the run's bytes go, and those that the submitter has put there.
    prefix: str
    files: tuple[BronzeFile, ...] = ()
    warnings: tuple[str, ...] = ()
    # For a dataset whose snapshot is all the files that its patterns match: their paths.
    listing: tuple[str, ...] = ()
    # The known files that have gone or been emptied, and that some of these may be under a new name.
    gone: tuple[str, ...] = ()
    # If another job was writing the dataset when this was submitted: the paths of all its files then.
    present: tuple[str, ...] = ()
    # Whether a loss past `max_loss` is to be applied.
    accept: bool = False
    # A backfill's range, inclusive.
    start: int | None = None
    end: int | None = None
    reset_cursor: bool = False
    # The file or run to retract, or the version to project.
    target: str | None = None
    force: bool = False


class Piece(Record, frozen=True, kw_only=True):
    """A file, or one range of a large one."""

    file: BronzeFile
    range_number: int = 0
    # The earlier run that loaded it, without its list of files.
    run: BronzeRun | None = None


class ParseRequest(Record, frozen=True, kw_only=True):
    """What one parse step reads for a run."""

    run_id: str
    # Whether the run is expected to replay the others, so that the stored columns count for nothing.
    from_nothing: bool
    pieces: tuple[Piece, ...]
    # Of its first piece, among all of the run's.
    place: int = 0
