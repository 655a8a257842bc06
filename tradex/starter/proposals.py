"""What is proposed for a group of files."""

from msgspec import Struct, field

Value = str | int | list[str] | dict[str, "Value"]


class Setting(Struct, frozen=True):
    key: str
    value: Value
    comment: str = ""
    # An offer is written as a comment, for the user to take up.
    is_offer: bool = False


class Proposal(Struct):
    name: str
    # Relative to the project's folder, or absolute.
    files: list[str]
    summary: str
    settings: list[Setting] = field(default_factory=list)
    source: str = "files"
    patterns: list[str] = field(default_factory=list)
    # The settings of a source that reads no files.
    origin: dict[str, Value] | None = None
    remark: str = ""
    # What only the user can settle.
    questions: list[str] = field(default_factory=list)
    # Series: their codes.
    codes: list[str] = field(default_factory=list)
    # Tables of events: the formula of the day, and the measures of a first report.
    day: str | None = None
    measures: dict[str, Value] = field(default_factory=dict)

    @property
    def report(self) -> str:
        return f"{self.name}_by_day"

    @property
    def first_chart(self) -> str | None:
        """A few series make one chart. Of many, it shows the first."""
        if not self.codes:
            return self.report if self.day else None
        return self.name if len(self.codes) <= 8 else self.codes[0]
