"""The self-check that decides whether a way of speeding up hdmf or pynwb is used.

A *technique* comes with a *probe*: a few small calls, which are made once with the technique off
and once with it on. If the results or the warnings differ, or a call fails, the technique *steps
aside*, and stock's code does that work. fastnwb's tests run the probes on the `TESTED_RELEASES`,
so a process runs them only on other releases.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

import h5py
import hdmf
import pandas as pd
import pynwb

from fastnwb._common.counting import uncounted
from fastnwb._common.gc_pause import collection_paused
from fastnwb._common.locks import ProcessLock
from fastnwb._common.user_warnings import warn_user
from fastnwb._patching.compare import difference
from fastnwb._patching.recorded_warnings import recording_warnings
from fastnwb._storage.hdf5 import h5py_private

# The calls to compare, each under a short description for the warning.
Calls: TypeAlias = Mapping[str, Callable[[], object]]
# Makes what the calls need, for the length of a ``with`` block.
Probe: TypeAlias = Callable[[], AbstractContextManager[Calls]]

# Pairs of hdmf and pynwb. The step "releases" of .ci/run installs and tests each that is listed.
TESTED_RELEASES = (("3.14.5", "2.8.3"), ("4.3.1", "3.1.3"), ("6.2.0", "4.2.0"))
# What stock makes of a table also depends on the major version of pandas.
TESTED_PANDAS = ("1.", "2.", "3.")
# The cause in a warning is cut to this length, as an error may quote a whole builder.
MAX_CAUSE_CHARACTERS = 200

_lock = ProcessLock()
# During a probe: its technique, and whether that is on.
_probed: ContextVar[tuple["Technique", bool] | None] = ContextVar("probed", default=None)


class CheckFailed(Exception):
    """Raised by a check, with the reason why its technique cannot be used."""


def is_tested_release() -> bool:
    """Whether hdmf and pynwb are exactly those of a tested pair, and no other build of them."""
    versions = tuple(getattr(package, "__version__", None) for package in (hdmf, pynwb))
    return versions in TESTED_RELEASES and pd.__version__.startswith(TESTED_PANDAS)


@contextmanager
def taking_turn() -> Iterator[bool]:
    """Keep other threads from work that is to be done once, and yield whether that succeeded.

    A thread that holds h5py's lock does not wait, as the one whose turn it is will need that lock.
    """
    lock = _lock()
    has_turn = lock.acquire(blocking=not h5py_private.holds_lock())
    try:
        yield has_turn
    finally:
        if has_turn:
            lock.release()


class Technique:
    """A speed-up that relies on how hdmf or pynwb work inside.

    ``loss`` says what is slower without it. ``prepare`` is called before its first use on any
    release, and may fail as a probe does. ``is_tested`` tells whether the probe can be left out.
    """

    def __init__(
        self,
        name: str,
        loss: str,
        probe: Probe | None = None,
        prepare: Callable[[], object] = lambda: None,
        is_tested: Callable[[], bool] = is_tested_release,
    ) -> None:
        self.name, self.loss = name, loss
        self._probe, self._prepare, self._is_tested = probe, prepare, is_tested
        # Whether it is used, or None if that has not been decided.
        self.verdict: bool | None = None
        # The reason why it has stepped aside.
        self.cause: str | None = None

    def is_on(self, may_check: bool = True) -> bool:
        """Whether to use the technique. It is off until the first call that may run the check."""
        if self.verdict is not None:
            return self.verdict
        probed = _probed.get()
        if probed is not None or not may_check:
            return probed == (self, True)
        with taking_turn() as has_turn:
            if not has_turn or self.verdict is not None:
                return bool(self.verdict)
            self.cause = self._check()
            self.verdict = self.cause is None
        if not self.verdict:
            warn_user(
                f"{self.loss}. fastnwb's technique '{self.name}' does not suit the installed hdmf "
                f"and pynwb: {self.cause}. Stock's code does that work, so results are right. For "
                "a bug report, run: fastnwb --versions",
                RuntimeWarning,
            )
        return self.verdict

    def _check(self) -> str | None:
        """Return the reason to step aside, or None if there is none."""
        try:
            self._prepare()
            if self._probe is not None and not self._is_tested():
                # In a copy of the context, the probe leaves nothing behind.
                copy_context().run(self._compare_both_ways, self._probe)
            return None
        except CheckFailed as failure:
            cause = str(failure)
        except Exception as error:  # another hdmf may raise anything
            cause = f"the check raised {type(error).__name__}: {error}"
        return " ".join(cause.split())[:MAX_CAUSE_CHARACTERS]

    def _compare_both_ways(self, probe: Probe) -> None:
        _probed.set((self, False))
        # A collection on another thread, such as zarr's, could wait for h5py's lock.
        with collection_paused(), recording_warnings(), uncounted(), probe() as calls:
            for description, call in calls.items():
                want, wanted_warnings = self._outcome(call, is_on=False)
                got, given_warnings = self._outcome(call, is_on=True)
                found = difference(got, want)
                found = found or difference(given_warnings, wanted_warnings, "warnings")
                if found:
                    raise CheckFailed(f"fastnwb and stock differ on {description}, in {found}")

    def _outcome(self, call: Callable[[], object], is_on: bool) -> tuple[object, list[str]]:
        _probed.set((self, is_on))
        with recording_warnings() as recorded:
            result = call()
        # NumPy and pandas warn of how a result is made. How often a warning is given depends on
        # how many calls a read takes.
        kept = (w for w in recorded if w.package not in ("numpy", "pandas"))
        return result, sorted({f"{w.category.__name__}: {w.message}" for w in kept})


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
