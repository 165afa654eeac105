"""Names the field in the error for a date that cannot be parsed, which hdmf does not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import dateutil.parser
import numpy as np
from hdmf.build import GroupBuilder

from fastnwb._storage.hdf5.stored_objects import as_text

DATE_PATHS = (
    "session_start_time",
    "timestamps_reference_time",
    "file_create_date",
    "general/subject/date_of_birth",
)
# hdmf and pynwb use one of these or both, depending on the release.
_PARSERS = (datetime.fromisoformat, dateutil.parser.parse)
_VERDICT = "which is not a date"


@contextmanager
def naming_bad_dates(get_root: Callable[[], GroupBuilder | None]) -> Iterator[None]:
    """Add the field to the message if a ``with`` block fails on a date. The error keeps its class.

    ``get_root`` gives the builders of the file, and is called only after a failure.
    """
    try:
        yield
    except (ValueError, OverflowError) as error:
        # If the builders themselves cannot be read, the first error says so already.
        with suppress(ValueError):
            for path, text in _stored_dates(get_root()):
                # One read may pass through this function twice.
                if _VERDICT not in str(error) and _is_to_blame(text, error):
                    error.args = (f"its {path} is {text!r}, {_VERDICT} ({error})",)
        raise


def _stored_dates(root: GroupBuilder | None) -> Iterator[tuple[str, str]]:
    if root is None:
        return
    for path in DATE_PATHS:
        data = getattr(root.get(path), "data", ())
        for item in np.ravel(data[:] if getattr(data, "shape", ()) else data).tolist():
            if isinstance(item, (str, bytes)):
                yield path, as_text(item)


def _is_to_blame(text: str, error: Exception) -> bool:
    """Whether no parser takes the text, or one refuses it in the very words of the error."""
    complaints = []
    for parse in _PARSERS:
        try:
            parse(text)
        except (ValueError, OverflowError) as complaint:
            complaints.append(str(complaint))
    return len(complaints) == len(_PARSERS) or str(error) in complaints
