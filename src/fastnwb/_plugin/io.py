"""The public IO classes."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature
from typing import Any

import hdmf.utils
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import GroupBuilder
from hdmf.container import Container
from pynwb import NWBHDF5IO, NWBFile

from fastnwb._common.errors import Errors
from fastnwb._common.urls import is_url, names_dandi_asset
from fastnwb._opening.parts.choice import Choice, Entries
from fastnwb._patching.originals import R
from fastnwb._patching.signatures import BY_POSITION, arguments_by_name, docval_of, parameters_of
from fastnwb._plugin import choosing, hdf5_opening, store_opening, url_opening

_STORAGE_OPTIONS = {
    "name": "storage_options",
    "type": dict,
    "doc": "a dict of options for the fsspec file system, if path is a URL",
    "default": None,
}
_ENTRIES = (Iterable, type)
_KINDS = "a list of paths, patterns or classes"
_CHOICE = (
    {"name": "only", "type": _ENTRIES, "doc": f"{_KINDS} to read", "default": None},
    {"name": "skip", "type": _ENTRIES, "doc": f"{_KINDS} to leave out", "default": None},
    {"name": "errors", "type": str, "doc": "'raise' or 'skip'", "default": "raise"},
)


def _extending(
    stock: Callable[..., object], *added: dict[str, Any]
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Give a method the parameters of stock's, followed by ``added``, as docval describes them.

    The method gets all arguments by name. It is left to stock to check its own, so this works with
    and without docval. If stock's has a docval, ``get_docval`` describes this method too.
    """

    def decorate(method: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(method)
        def extended(self: object, *args: object, **kwargs: object) -> R:
            if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
                raise TypeError(
                    f"{method.__qualname__}: too many arguments, or multiple values for one; "
                    f"it takes ({', '.join(names)})"
                )
            given = dict(zip(names, args, strict=False), **kwargs)
            for extra in added:
                value = given.setdefault(extra["name"], extra["default"])
                if value is not None and not isinstance(value, extra["type"]):
                    raise TypeError(
                        f"{method.__qualname__}: incorrect type for '{extra['name']}' "
                        f"(got '{type(value).__name__}', expected {extra['doc']})"
                    )
            return method(self, **given)

        inherited = [p for p in parameters_of(stock) if p.kind in BY_POSITION]
        own = [Parameter(e["name"], BY_POSITION[1], default=e["default"]) for e in added]
        names = [parameter.name for parameter in (*inherited, *own)]
        described = docval_of(stock)
        if described or (hasattr(hdmf.utils, "docval") and not inherited):
            vars(extended).update(vars(hdmf.utils.docval(*described, *added)(lambda: None)))
        vars(extended)["__signature__"] = Signature(
            [Parameter("self", BY_POSITION[1]), *inherited, *own]
        )
        return extended

    return decorate


class FastHDF5IO(HDF5IO):
    """hdmf's ``HDF5IO``, with fast reads.

    It takes all the arguments of that class, and writes as that class does. For an NWB file, use
    `FastNWBHDF5IO`.

    Parameters
    ----------
    path : str or pathlib.Path, optional
        A path, or any fsspec URL. See :doc:`/streaming`.
    mode : str, default "r"
        As in hdmf. A URL takes only ``"r"``.
    manager, comm, file, driver, aws_region, herd_path : optional
        As in hdmf.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Raises
    ------
    ValueError
        If a URL comes with another mode than ``"r"``, or ``storage_options`` comes without a URL
        or together with ``file`` or ``driver``.
    OSError
        If the file cannot be opened.

    Examples
    --------
    >>> import fastnwb
    >>> from pynwb import get_manager
    >>> with fastnwb.FastHDF5IO("session.nwb", "r", manager=get_manager()) as io:
    ...     io.read().units[[7, 2], "id"].tolist()
    [7, 2]
    """

    @_extending(HDF5IO.__init__, _STORAGE_OPTIONS)
    def __init__(self, **kwargs: Any) -> None:
        """Open the file."""
        with url_opening.opening_url(self, kwargs, kwargs.pop("storage_options")):
            super().__init__(**kwargs)

    @staticmethod
    def can_read(path: str, storage_options: Mapping[str, object] | None = None) -> bool:
        """Tell whether there is an HDF5 file at a path or a URL.

        Parameters
        ----------
        path : str
            A path, or any fsspec URL.
        storage_options : dict, optional
            Options for the fsspec file system of a URL.

        Returns
        -------
        bool
            False if there is no file, if it is of another format, or if it cannot be reached.

        Warns
        -----
        UserWarning
            If the file of a URL cannot be reached.

        Examples
        --------
        >>> import fastnwb
        >>> fastnwb.FastHDF5IO.can_read("session.nwb")
        True
        """
        if is_url(path):
            return url_opening.can_open(path, storage_options, needs_nwb=False)
        return HDF5IO.can_read(path)

    @_extending(HDF5IO.read_builder)
    def read_builder(self, **kwargs: Any) -> GroupBuilder:
        """Read the file as hdmf's tree of builders, whose datasets read through fastnwb.

        Returns
        -------
        hdmf.build.GroupBuilder
            The builder of the root group.

        Raises
        ------
        ValueError
            If this IO has read only a part of the file.

        Examples
        --------
        >>> import fastnwb
        >>> with fastnwb.FastHDF5IO("session.nwb", "r") as io:
        ...     io.read_builder()["units/id"].data[[7, 2]].tolist()
        [7, 2]
        """
        original = super(FastHDF5IO, type(self)).read_builder
        return hdf5_opening.hdf5io_read_builder(original, self, **kwargs)

    @_extending(HDF5IO.read)
    def read(self, **kwargs: Any) -> Container:
        """Read the file as containers, whose datasets and tables read through fastnwb.

        Returns
        -------
        hdmf.container.Container
            The container of the root group, of the class that hdmf would give.

        Examples
        --------
        >>> import fastnwb
        >>> from pynwb import get_manager
        >>> with fastnwb.FastHDF5IO("session.nwb", "r", manager=get_manager()) as io:
        ...     len(io.read().trials)
        180
        """
        original: Callable[..., Container] = super(FastHDF5IO, type(self)).read
        return hdf5_opening.hdf5io_read(original, self, **kwargs)


class FastNWBHDF5IO(NWBHDF5IO, FastHDF5IO):
    """pynwb's ``NWBHDF5IO``, with fast opening and fast reads.

    It is a subclass of that class and of `FastHDF5IO`, and takes all of pynwb's arguments. What it
    reads has pynwb's own types. See :doc:`/usage`, and the few :doc:`/differences`.

    Parameters
    ----------
    path : str or pathlib.Path, optional
        A path, or any fsspec URL. See :doc:`/streaming`.
    mode : str, default "r"
        As in pynwb. A URL takes only ``"r"``.
    load_namespaces, manager, file, comm, driver, aws_region, herd_path : optional
        As in pynwb.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Raises
    ------
    ValueError
        If a URL comes with another mode than ``"r"``, or ``storage_options`` comes without a URL
        or together with ``file`` or ``driver``.
    OSError
        If the file cannot be opened. For a Zarr store, see :doc:`/zarr`.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     len(io.read().units.to_dataframe())
    40
    """

    @_extending(NWBHDF5IO.__init__, _STORAGE_OPTIONS)
    def __init__(self, **kwargs: Any) -> None:
        """Open the file."""
        with url_opening.opening_url(self, kwargs, kwargs.pop("storage_options")):
            hdf5_opening.nwbhdf5io_init(super(FastNWBHDF5IO, type(self)).__init__, self, **kwargs)

    @staticmethod
    def can_read(path: str, storage_options: Mapping[str, object] | None = None) -> bool:
        """Tell whether there is an NWB file of version 2 or later, in HDF5, at a path or a URL.

        Parameters
        ----------
        path : str
            A path, or any fsspec URL.
        storage_options : dict, optional
            Options for the fsspec file system of a URL.

        Returns
        -------
        bool
            False if there is no file, if it is of another format, or if it cannot be reached.

        Warns
        -----
        UserWarning
            If the file of a URL cannot be reached.

        Examples
        --------
        >>> import fastnwb
        >>> fastnwb.FastNWBHDF5IO.can_read("session.nwb")
        True
        """
        if is_url(path):
            return url_opening.can_open(path, storage_options, needs_nwb=True)
        return NWBHDF5IO.can_read(path)

    @_extending(NWBHDF5IO.read, *_CHOICE)
    def read(self, **kwargs: Any) -> NWBFile:
        """Read the file, or only a part of it.

        Parameters
        ----------
        skip_version_check : bool, default False
            As in pynwb.
        only : str, class, or list of those, optional
            What to read; the whole file by default. An entry is one of these:

            - the path of an object or a group, such as ``"acquisition/lfp"``;
            - ``"units"``, ``"trials"``, ``"epochs"`` or ``"electrodes"``;
            - a class such as ``TimeSeries``, for all objects of its type or of a subtype;
            - a pattern such as ``"*/gratings"``, as `fnmatch` reads it, so ``*`` also matches
              ``/``. It takes columns and fields only if it matches no object or group. A path
              that exists is never taken for a pattern.
        skip : str, class, or list of those, optional
            What to leave out, with entries as for ``only``. It wins over ``only``.
        errors : {"raise", "skip"}, default "raise"
            With ``"skip"``, what pynwb cannot build is left out too, and as little as will do: see
            the notes. A fault of the disk or the network is raised all the same.

        Returns
        -------
        pynwb.file.NWBFile
            The file. Its data is read when it is indexed, for as long as the IO is open.

        Raises
        ------
        KeyError
            If an entry matches nothing. The message has the paths that come close.
        OSError
            If a field of the file, such as ``units``, needs a link that cannot be followed. The
            message names the missing file.
        ValueError
            If a part is asked for in a mode that can write, this IO has already read another
            part or the whole, or ``skip`` names a field that every file must have. Also if a date
            of the session or subject cannot be parsed, and the message then names the field.
            With ``errors="skip"``, if the file is not of NWB 2, or a field that it cannot do
            without is faulty. The message names the version or the field.

        Warns
        -----
        UserWarning
            Once, if anything is left out that ``skip`` does not name. Each path is given with
            its cause.

        Notes
        -----
        With ``only``, a part holds:

        - the file's own fields, and all of ``/general`` but its tables. So the subject, the
          devices and the electrode groups are always there;
        - each named object or group, whole. A path that leads into a series or a table gives all
          of that series or table;
        - whatever these link or refer to, whole, also from the cells of a table;
        - each processing module, ``LFP`` or other collection on the way to these, with nothing
          else in it.

        What cannot do without an object that is left out goes too:

        - each link to it, and each dataset that refers to it, also from a single cell;
        - an object that so loses its data, its timestamps, or anything that the schema requires.
          A table loses only that column, unless the column is required.

        An object that needs a broken link, as to a missing file, is left out by default too, and
        then whole. With ``errors="skip"`` the rules above hold for it instead.

        With ``errors="skip"``, a faulty object is kept if one of these steps lets it be built. The
        warning names each:

        - An empty array where one text belongs is read as ``""``.
        - An optional attribute, dataset, link, member or column is left out. Not so one whose
          absence would change what values or times mean: ``conversion``, ``offset``, ``unit``,
          ``channel_conversion``, ``continuity``, the clock, ``obs_intervals``, or any other with a
          default. Then its object goes. A faulty ``invalid_times`` must be named in ``skip``.
          An empty clock beside a sound one costs only itself.
        - If the type of the file, the subject or the electrodes is of an extension that cannot be
          loaded, NWB's own type takes its place.

        Finding what pynwb cannot build empties the IO's manager, so give it one of its own.

        A result that lacks anything is a part, and cannot pass for the whole file:

        - Its repr says that it is a part, and of which file. So does that of its ``copy()``.
        - Exporting it is a ``ValueError``, since the rest would be lost.
        - An IO reads one part. To read another, or the whole, open the file again.
        - After a part was read, ``read_builder()`` is a ``ValueError``, and with it
          ``pynwb.validate(io=...)``.

        In a part, ``timestamp_link`` and ``data_link`` list only the series that were read.

        Examples
        --------
        >>> import fastnwb
        >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
        ...     part = io.read(only=["units", "acquisition/lfp"])
        >>> list(part.acquisition), part.trials
        (['lfp'], None)
        """
        choice, errors = Choice.of(kwargs.pop("only"), kwargs.pop("skip")), kwargs.pop("errors")
        return choosing.read_chosen(self, choice, errors, functools.partial(super().read, **kwargs))

    @staticmethod
    def read_nwb(
        path: str | os.PathLike[str] | None = None,
        *args: Any,
        only: Entries | None = None,
        skip: Entries | None = None,
        errors: Errors = "raise",
        **kwargs: Any,
    ) -> NWBFile:
        """Open a file and read it, in one call.

        Parameters
        ----------
        path : str or pathlib.Path, optional
            A path, any fsspec URL, or the :doc:`name of an asset on DANDI </dandi>`, which
            may also be a Zarr store.
        *args
            Either ``file``, an open ``h5py.File``, as in pynwb's ``read_nwb(path, file)``; or the
            arguments of the class, from ``mode`` on.
        only, skip : str, class, or list of those, optional
            What to read and what to leave out, as in `read`; the whole file by default.
        errors : {"raise", "skip"}, default "raise"
            As in `read`. ``"skip"`` also passes over a cached extension that cannot be loaded.
        **kwargs
            Arguments of the class, such as ``file`` or ``storage_options``.

        Returns
        -------
        pynwb.file.NWBFile
            The file, which stays open until ``nwb.read_io.close()``.

        Raises
        ------
        ValueError
            If the mode would create or truncate the file. The errors of the class and of `read`
            apply too.

        Examples
        --------
        >>> import fastnwb
        >>> nwb = fastnwb.FastNWBHDF5IO.read_nwb("session.nwb", only="trials")
        >>> len(nwb.trials)
        180
        >>> nwb.read_io.close()
        """
        # The second argument is the file in pynwb's call, and the mode in the class's.
        if args and not isinstance(args[0], str):
            if len(args) > 1 or "file" in kwargs:
                raise TypeError("read_nwb takes (path, file), or (path, mode, ...)")
            kwargs["file"], args = args[0], args[1:]
        mode = args[0] if args else kwargs.get("mode", "r")
        exists = kwargs.get("file") is not None or (path is not None and os.path.exists(path))
        if mode not in ("r", "r+") and not (mode == "a" and exists):
            raise ValueError(
                f"read_nwb only reads, and mode {mode!r} would create or overwrite the file; "
                "use FastNWBHDF5IO(path, mode) to write"
            )
        if names_dandi_asset(path, ".zarr"):
            kwargs |= {"only": only, "skip": skip, "errors": None if errors == "raise" else errors}
            return store_opening.read_dandi_store(str(path), *args, **kwargs)
        if errors == "skip" and mode == "r":
            given = arguments_by_name(FastNWBHDF5IO.__init__, (path, *args), kwargs)
            io = choosing.open_without_faulty_extensions(FastNWBHDF5IO, **given)
        else:
            io = FastNWBHDF5IO(path, *args, **kwargs)
        try:
            return io.read(only=only, skip=skip, errors=errors)
        except BaseException:
            if kwargs.get("file") is None:
                io.close()
            raise
