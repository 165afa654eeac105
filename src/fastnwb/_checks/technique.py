"""The self-check that decides whether a way of speeding up hdmf or pynwb is used.

No version number is looked at. A *technique* comes with a *probe*: a few small calls, which are
made once with the technique off and once with it on. If the results or the warnings differ, or a
call fails, the technique *steps aside*, and stock's code does that work.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

import h5py

from fastnwb._checks.compare import difference
from fastnwb._checks.recorded_warnings import Recording, turn_to_record
from fastnwb._counting import uncounted
from fastnwb._gc_pause import collection_paused

# The calls to compare, each under a short description for the warning.
Calls: TypeAlias = Mapping[str, Callable[[], object]]
# Makes what the calls need, for the length of a ``with`` block.
Probe: TypeAlias = Callable[[], AbstractContextManager[Calls]]

# The cause in a warning is cut to this length, as an error may quote a whole builder.
MAX_CAUSE_CHARACTERS = 200


class CheckFailed(Exception):
    """Raised by a probe, with the reason why its technique cannot be used."""


class Technique:
    """A speed-up that relies on how hdmf or pynwb work inside.

    ``loss`` says what is slower without it. ``cause`` is the reason why it has stepped aside.
    """

    def __init__(self, name: str, loss: str, probe: Probe) -> None:
        self.name, self.loss, self._probe = name, loss, probe
        self.cause: str | None = None
        # Whether it is used, or None if it has not been checked.
        self.verdict: bool | None = None
        # What `is_on` tells the probe's own calls.
        self._side: ContextVar[bool | None] = ContextVar(name, default=None)

    def is_on(self, may_check: bool = True) -> bool:
        """Whether to use the technique. It is off until the first call that may run the check."""
        if self.verdict is not None:
            return self.verdict
        side = self._side.get()
        if side is not None or not may_check:
            return bool(side)
        with turn_to_record() as for_user:
            if for_user is not None and self.verdict is None:
                # In a copy of the context, the probe leaves no side behind.
                self.cause = copy_context().run(self._check)
                self.verdict = self.cause is None
                if self.cause is not None:
                    for_user.append(self._warning())
        return bool(self.verdict)

    def _check(self) -> str | None:
        """Return the reason to step aside, or None if there is none."""
        self._side.set(False)
        try:
            # A collection on another thread, such as zarr's, could wait for h5py's lock.
            with collection_paused(), Recording(), uncounted():
                self._compare_both_ways()
            return None
        except CheckFailed as failure:
            cause = str(failure)
        except Exception as error:  # another hdmf may raise anything
            cause = f"the check raised {type(error).__name__}: {error}"
        return " ".join(cause.split())[:MAX_CAUSE_CHARACTERS]

    def _compare_both_ways(self) -> None:
        with self._probe() as calls:
            for description, call in calls.items():
                want, wanted_warnings = self._outcome(call, is_on=False)
                got, given_warnings = self._outcome(call, is_on=True)
                found = difference(got, want)
                found = found or difference(given_warnings, wanted_warnings, "warnings")
                if found:
                    raise CheckFailed(f"fastnwb and stock differ on {description}, in {found}")

    def _outcome(self, call: Callable[[], object], is_on: bool) -> tuple[object, list[str]]:
        self._side.set(is_on)
        with Recording() as recording:
            result = call()
        # How often a warning is given depends on how many calls a read takes. A ResourceWarning
        # is about whatever the garbage collector has found meanwhile.
        kept = (w for w in recording.caught if not issubclass(w.category, ResourceWarning))
        return result, sorted({f"{w.category.__name__}: {w.message}" for w in kept})

    def _warning(self) -> Warning:
        return RuntimeWarning(
            f"{self.loss}. fastnwb's technique '{self.name}' does not suit the installed hdmf and "
            f"pynwb: {self.cause}. Stock's code does that work, so results are right. For a bug "
            "report, run: fastnwb --versions"
        )


def file_in_memory() -> h5py.File:
    """An empty HDF5 file for a probe, which touches no disk."""
    # An absolute name, as the working directory may have been deleted.
    return h5py.File(Path(__file__).with_name(uuid4().hex), "w", driver="core", backing_store=False)


def error_of(call: Callable[[], object]) -> str:
    """The class of the error that a call raises, for a probe of input that must be refused."""
    try:
        call()
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return "no error"
