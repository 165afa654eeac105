"""Processes that each serve one side.

fastnwb's patches stay in a process that has used it, and slow stock's tables there. So the process
that runs a group never reads through fastnwb, and forks one for each side.
"""

import io
import multiprocessing
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hdmf.container import AbstractContainer


class _Pickler(pickle.Pickler):
    """A container belongs to its open file, so it is sent as a text that tells which it is."""

    def reducer_override(self, value: object) -> Any:
        if AbstractContainer in type(value).__mro__:
            return str, (f"{type(value).__name__} {value.name} {value.object_id}",)
        return NotImplemented


@contextmanager
def own_process(work: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Give a function that calls ``work`` in another process, the same one for the whole block."""
    ours, theirs = multiprocessing.Pipe()

    def serve() -> None:
        ours.close()
        while (arguments := theirs.recv()) is not None:
            with io.BytesIO() as answer:
                _Pickler(answer).dump(work(*arguments))
                theirs.send_bytes(answer.getvalue())

    def call(*arguments: object) -> Any:
        ours.send(arguments)
        try:
            return pickle.loads(ours.recv_bytes())
        except EOFError:  # it has printed its error
            raise SystemExit(1) from None

    process = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    theirs.close()
    try:
        yield call
    finally:
        with suppress(BrokenPipeError), ours:
            ours.send(None)
        process.join()


def in_own_process(work: Callable[..., Any], *arguments: object) -> Any:
    with own_process(lambda: work(*arguments)) as call:
        return call()
