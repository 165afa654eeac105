"""What fastnwb remembers about an IO, which under ``enable()`` may be of any class."""

from dataclasses import dataclass, field

import h5py
from hdmf.build import GroupBuilder

from fastnwb._common.errors import escaped
from fastnwb._common.user_warnings import warn_user
from fastnwb._opening.parts.choice import Choice, Entry
from fastnwb._opening.parts.pruning import Pruning
from fastnwb._opening.type_maps import Schema
from fastnwb._storage.remote.remote_file import RemoteFile
from fastnwb._storage.zarr.zarr_reader import ZarrReader


@dataclass(slots=True)
class IOState:
    """The record that fastnwb keeps on each IO that it reads through."""

    # The connection, if the file was opened by URL. It is closed with the IO.
    remote: RemoteFile | None = None
    # The shared schema that the IO's type map came from, between `__init__` and the first `read`.
    schema: Schema | None = None
    # What `read` was asked for, and what has been taken out of the builders since.
    choice: Choice = field(default_factory=Choice)
    pruning: Pruning | None = None
    # The absolute paths that its entries stand for.
    named: list[str] = field(default_factory=lambda: ["/"])
    skipped: set[str] = field(default_factory=set)
    # For saving: the entries of `skip` that may yet match in a linked file, with their errors.
    unmatched: dict[Entry, str] = field(default_factory=dict)
    # The cached extensions that were passed over, by path, with the causes.
    unloaded: dict[str, str] = field(default_factory=dict)
    # The broken links for which a read leaves objects out, by path, with the causes. If it could
    # not, `refusal` says why.
    broken_links: dict[str, str] = field(default_factory=dict)
    refusal: str | None = None
    # Whether anything is left out by its own fault, and whether the user has been told what.
    has_faults: bool = False
    has_warned: bool = False
    # Whether hdmf keeps builders for that choice, even if the read has failed since.
    has_builders: bool = False
    # The builders, once their datasets are adopted, and the HDF5 file that they were read from.
    root: GroupBuilder | None = None
    file: h5py.File | None = None
    # That file's name for messages.
    name: str = ""
    # The readers of a store's adopted arrays. They are released when the IO is closed.
    zarr_readers: list[ZarrReader] = field(default_factory=list)

    @property
    def part(self) -> str | None:
        """How only a part was read, in words that follow "read with". None for a whole file."""
        arguments = self.choice.arguments()
        if self.has_faults:
            arguments.append("errors='skip'")
        elif self.broken_links and self.left_out:
            arguments.append("broken links left out")
        return ", ".join(arguments) or None

    @property
    def left_out(self) -> dict[str, str]:
        """The paths that are left out though the user did not name them, with the causes."""
        return self.unloaded | (self.pruning.causes if self.pruning else {})

    def warn_of_left_out(self) -> None:
        """Tell the user, once, what is left out that ``skip`` does not name."""
        pruning = self.pruning
        remarks = [r for r in pruning.remarks if not pruning.is_gone(r[0])] if pruning else []
        if (self.left_out or remarks) and not self.has_warned:
            self.has_warned = True
            steps = sorted([*self.left_out.items(), *remarks])
            lines = (f"{path[1:] or '/'}: {cause}" for path, cause in steps)
            heading = f"these are {'also ' if self.choice.skip else ''}left out of {self.name}"
            heading += ", or are read as stated:" if remarks else ":"
            message = "\n  ".join(map(escaped, [heading, *lines]))
            warn_user(message)


def state_of(io: object, *, attach: bool = True) -> IOState:
    """Return the state of an IO, which at first is blank.

    Patches that stock's IOs pass through too use ``attach=False``, which leaves the IO as it is.
    """
    state = getattr(io, "_fastnwb_state", IOState())
    return vars(io).setdefault("_fastnwb_state", state) if attach else state
