"""The `exports` section: copies of datasets and results, kept where other tools read them."""

from typing import Annotated, Literal

from pydantic import Field

from tradex.config.base import Section, Text, Texts


class Export(Section):
    """A database, a folder or a workbook that is kept equal to some datasets, reports and metrics."""

    to: Text
    of: Annotated[Texts, Field(min_length=1)]
    namespace: Text | None = Field(default=None, alias="schema")
    format: Literal["parquet", "csv"] | None = None
    escape_formulas: bool = False
    description: str | None = None
