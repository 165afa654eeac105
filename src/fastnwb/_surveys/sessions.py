"""The sessions of many files, as one frame."""

from collections.abc import Mapping
from concurrent.futures import Executor

import pandas as pd

from fastnwb._surveys.fields import PATTERNS, PLACES
from fastnwb._surveys.files import Errors, Files, ask
from fastnwb._surveys.sources import Source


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
    answers = ask(_AllFields(), files, storage_options, errors, executor)
    index = pd.Index([name for name, _ in answers], name="file")
    return pd.DataFrame([fields for _, fields in answers], index, list(PLACES))


class _AllFields:
    patterns = PATTERNS

    def __call__(self, file: Source, name: str) -> dict[str, object]:
        return file.fields(PLACES)
