"""The sessions of many files, as one frame."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pandas as pd

from fastnwb._common.errors import Errors
from fastnwb._surveys.fields import FIELD_PATTERNS, FIELDS
from fastnwb._surveys.listing import Files, ListedFile, list_files
from fastnwb._surveys.runner import run_on_files
from fastnwb._surveys.surveyed_files import SurveyedFile, open_file


def read_sessions(
    files: Files,
    *,
    storage_options: Mapping[str, object] | None = None,
    errors: Errors = "raise",
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Read the metadata of many sessions into one frame.

    Parameters
    ----------
    files : str, path, iterable of them, or pandas.DataFrame
        A path, a URL, a local folder, a local pattern, the name of a dandiset, any iterable of
        paths, URLs and such names, or a frame from a survey. HDF5 files and Zarr stores may be
        mixed.
    storage_options : dict, optional
        Options for the fsspec file system of the URLs.
    errors : {"raise", "skip"}, default "raise"
        With ``"skip"``, files that cannot be read are left out, and one warning names them.
    executor : concurrent.futures.Executor, optional
        Reads the files, for instance on a cluster. By default, URLs are read on 16 threads, and
        local files one after another.

    Returns
    -------
    pandas.DataFrame
        A row for each file, indexed by ``file``. There is a column for each text and date of
        ``NWBFile`` and ``Subject``, under pynwb's names, with ``subject.`` before the subject's.

    Raises
    ------
    FileNotFoundError
        If a file does not exist, or a folder, a pattern or a dandiset has none.
    OSError
        If a file cannot be read. The message names it, and the original error is the cause.

    Notes
    -----
    :doc:`/surveys` tells how files are found, and how lists and dates are given.

    Examples
    --------
    >>> import fastnwb
    >>> sessions = fastnwb.read_sessions("session.nwb")
    >>> sessions.loc["session.nwb", "identifier"]
    'fastnwb-demo'
    """
    results = run_on_files(
        _ReadFields(errors), list_files(files, storage_options), errors, executor
    )
    index = pd.Index([name for name, _ in results], name="file")
    return pd.DataFrame([fields for _, fields in results], index, list(FIELDS))


@dataclass(frozen=True)
class _ReadFields:
    """The `FileTask` that reads all the fields of a session."""

    errors: Errors

    def open(self, file: ListedFile) -> AbstractContextManager[SurveyedFile]:
        return open_file(file, FIELD_PATTERNS, self.errors)

    def __call__(self, file: SurveyedFile, name: str) -> dict[str, object]:
        return file.fields(FIELDS)
