"""The sessions of many files, as one frame."""

from collections.abc import Mapping
from concurrent.futures import Executor

import pandas as pd

from fastnwb._surveys.fields import FIELD_PATTERNS, FIELDS
from fastnwb._surveys.listing import Files, list_files
from fastnwb._surveys.runner import Errors, run_on_files
from fastnwb._surveys.surveyed_files import SurveyedFile


def read_sessions(
    files: Files,
    *,
    storage_options: Mapping[str, object] | None = None,
    errors: Errors = "raise",
    executor: Executor | None = None,
) -> pd.DataFrame:
    """A frame with a row for each file: the session's plain fields, and ``subject.*``.

    :param files: A path, a URL, a folder, a pattern, or any iterable of paths and URLs.
    :param storage_options: Options for the fsspec file system of the URLs.
    :param errors: ``"skip"`` warns of a file that cannot be read, in place of an ``OSError``.
    :param executor: Reads the files, for instance on a cluster. By default, URLs go to threads.

    >>> read_sessions("session.nwb")["identifier"].index.tolist()
    ['session.nwb']
    """
    results = run_on_files(_ReadFields(), list_files(files), storage_options, errors, executor)
    index = pd.Index([name for name, _ in results], name="file")
    return pd.DataFrame([fields for _, fields in results], index, list(FIELDS))


class _ReadFields:
    """The `FileTask` that reads all the fields of a session."""

    prefetch_patterns = FIELD_PATTERNS

    def __call__(self, file: SurveyedFile, name: str) -> dict[str, object]:
        return file.fields(FIELDS)
