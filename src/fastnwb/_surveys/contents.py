"""What many files hold, as one frame: `read_contents`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from math import ceil
from typing import Any

import pandas as pd

from fastnwb._common.errors import Errors, cause_of
from fastnwb._engine.arrays.protocols import Indexable
from fastnwb._surveys.listing import Files, ListedFile, list_files
from fastnwb._surveys.runner import URLS_IN_FLIGHT, run_on_files
from fastnwb._surveys.series_times import Extent, extent_of
from fastnwb._surveys.typed_objects import ListObjects, ObjectRow

# Tables that came close are looked for in this many files, which is two turns of the threads.
MAX_SEARCHED_FILES = 2 * URLS_IN_FLIGHT


def read_contents(
    files: Files,
    *,
    times: bool = False,
    storage_options: Mapping[str, object] | None = None,
    errors: Errors = "raise",
    executor: Executor | None = None,
) -> pd.DataFrame:
    """List the objects of many files in one frame, without building them.

    No schema is loaded either, so this also lists files that pynwb refuses.

    Parameters
    ----------
    files : str, path, iterable of them, or pandas.DataFrame
        A path, a URL, a local folder, a local pattern, the name of a dandiset, any iterable of
        paths, URLs and such names, or a frame from a survey. HDF5 files and Zarr stores may be
        mixed.
    times : bool, default False
        Also read the first and the last timestamp of each series that has them, for its
        ``starting_time``, its ``stop_time`` and its mean ``rate``, which gaps lower. An end that is
        NaN is missing, and so is the rate unless the last time is later than the first.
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
        A row for each object that has a type, but not for the file itself or the columns of a
        table. It is indexed by ``(file, path)``, with the path as ``only=`` and `read_table` take
        it. The columns are ``type``, ``namespace``, ``shape``, ``dtype``, ``nbytes``, ``rate``,
        ``starting_time``, ``stop_time``, ``has_timestamps``, ``unit``, ``columns`` and
        ``description``. A series has the shape of its data, and a table ``(rows,)``. ``stop_time``
        is the time of the last sample. What does not apply is missing.

    Raises
    ------
    FileNotFoundError
        If a file does not exist, or a folder, a pattern or a dandiset has none.
    OSError
        If a file cannot be read. The message names it, and the original error is the cause.

    Warns
    -----
    hdmf.backends.warnings.BrokenLinkWarning
        If an object of an HDF5 file is left out, since a link cannot be followed.

    Notes
    -----
    :doc:`/first-look` has more on the values, and on how links are listed.

    Examples
    --------
    >>> import fastnwb
    >>> contents = fastnwb.read_contents("session.nwb").loc["session.nwb"]
    >>> contents.loc["acquisition/lfp", ["type", "dtype", "unit"]].tolist()
    ['ElectricalSeries', 'int16', 'volts']
    >>> contents.loc["units", "shape"]
    (40,)
    >>> contents.loc["acquisition/lfp", ["rate", "stop_time"]].astype(float).tolist()
    [1000.0, 199.999]
    """
    task = ListObjects(_extent_or_error if times else None)
    results = run_on_files(task, list_files(files, storage_options), errors, executor)
    names = [name for name, objects in results for _ in objects]
    paths = [path for _, objects in results for path in objects]
    rows = [row for _, objects in results for row in objects.values()]
    # The dtypes are the same whichever values are missing. Text gets the dtype that pandas infers.
    text = pd.Series([""]).dtype
    dtypes: dict[str, Any] = {"shape": object, "columns": object, "nbytes": "Int64"}
    dtypes |= {"rate": float, "starting_time": float, "stop_time": float, "has_timestamps": bool}
    columns = {
        name: pd.Series([row[number] for row in rows], dtype=dtypes.get(name, text))
        for number, name in enumerate(ObjectRow._fields)
    }
    levels = [pd.Index(level, dtype=text) for level in (names, paths)]
    return pd.DataFrame(columns).set_axis(pd.MultiIndex.from_arrays(levels, names=["file", "path"]))


def _extent_or_error(timestamps: Indexable, path: str) -> Extent:
    try:
        return extent_of(timestamps)
    except OSError as error:
        fault = f"the timestamps of {path!r}, which only times=True needs: {cause_of(error)}"
        raise OSError(fault) from error


def table_paths(files: Sequence[ListedFile], executor: Executor | None) -> list[str]:
    """The paths of the tables in some of the files, for a message. A fault leaves it empty."""
    paths: list[str] = []
    # The caller has a message to give, which an error about another object must not replace.
    with suppress(OSError):
        sample = files[:: ceil(len(files) / MAX_SEARCHED_FILES)]
        for _, objects in run_on_files(ListObjects(), sample, "raise", executor):
            paths += [path for path, row in objects.items() if row.columns is not None]
    return paths
