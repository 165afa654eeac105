"""The spike trains of some rows of a table."""

from itertools import compress

from hdmf.common import DynamicTable, VectorIndex

from fastnwb._analysis.ragged import level_bounds, select_rows
from fastnwb._analysis.sources import readable
from fastnwb._tables.intervals import Span, TimeSearch
from fastnwb._tables.row_keys import refuse_misleading


class Trains:
    """Where each train is stored, and how to search them."""

    def __init__(self, units: DynamicTable, rows: object) -> None:
        column = units.get("spike_times") if hasattr(units, "colnames") else None
        if not isinstance(column, VectorIndex):
            raise TypeError(
                f"expected a table with a ragged 'spike_times' column, not this "
                f"{type(units).__name__}"
            )
        refuse_misleading(rows, units)
        self.name = f"{units.name}/spike_times"
        self.rows = select_rows(rows, len(column))
        firsts, counts = level_bounds(column, self.rows)
        self.spans: list[Span] = list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))
        self.search = TimeSearch(readable(column.target.data, column.target.name))

    def choose(self, intervals: int) -> tuple[list[bool], list[Span]]:
        """Which trains are searched for so many intervals rather than loaded, and their spans."""
        searched = self.search.worth_searching(self.spans, intervals)
        return searched, list(compress(self.spans, searched))
