"""What a survey needs of a file and of a table, whoever reads them."""

from collections.abc import Collection
from typing import Protocol

import pandas as pd

from fastnwb._selection.axes import Indices


class SurveyedTable(Protocol):
    """One table of one file."""

    @property
    def is_scalar(self) -> dict[str, bool]:
        """Each column, and whether it has one number, boolean or text for each row."""

    def has_column(self, name: str) -> bool:
        """Whether `read` takes the name, which may also be "id" or follow a region."""

    def spelling_hint(self, name: str) -> str | None:
        """For an unknown name that leads into a region, the columns of the table there."""

    def read(self, rows: slice | Indices, names: list[str]) -> pd.DataFrame:
        """Those cells as a frame that outlives the file, with paths in place of references."""


class SurveyedFile(Protocol):
    """One open file or store."""

    def fields(self, names: Collection[str]) -> dict[str, object]:
        """Fields of the session as pynwb has them, with tuples for lists and None for missing."""

    def table(self, path: str) -> SurveyedTable | None:
        """The table at an absolute path, or None if no table is there."""
