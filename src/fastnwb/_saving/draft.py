"""The file that a part is written into, beside its target.

HDF5 does not survive a write that fails: it cannot close the file, and may crash later. So it
writes through a file object that hides a full disk and Ctrl-C, which are raised between its calls.
"""

import io
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class Draft(io.FileIO):
    """An empty file whose writes seem to succeed. Call `check` often, as they then go to memory."""

    def __init__(self, path: str, name_in_errors: str) -> None:
        super().__init__(path, "r+")
        self._name_in_errors = name_in_errors
        self.fault: BaseException | None = None
        # What was written since the fault, with its offsets. HDF5 may read it again.
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        """Raise whatever was hidden from HDF5."""
        if isinstance(self.fault, OSError):
            message = f"cannot write {self._name_in_errors}: {self.fault.strerror}"
            raise OSError(self.fault.errno, message)
        if self.fault is not None:
            raise self.fault

    def write(self, data: Any, /) -> int:
        view, offset = memoryview(data).cast("B"), self.tell()
        done = 0
        try:
            while done < len(view) and self.fault is None:
                done += super().write(view[done:])
        except OSError as error:
            self.fault = error
        if done < len(view):
            self._unwritten.append((offset, bytes(view)))
        return len(view)

    def readinto(self, buffer: Any, /) -> int:
        view, offset = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view)
        view[count:] = bytes(len(view) - count)
        for start, data in self._unwritten:
            low, high = max(start, offset), min(start + len(data), offset + len(view))
            if low < high:
                view[low - offset : high - offset] = data[low - start : high - start]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.fault = self.fault or error
            return size or 0

    def finish(self) -> None:
        """See to it that all is on the disk. Some file systems tell only now that they are full."""
        try:
            os.fsync(self.fileno())
        except OSError as error:
            self.fault = self.fault or error
        self.check()


@contextmanager
def deferring_ctrl_c(draft: Draft) -> Iterator[None]:
    """If Ctrl-C comes while HDF5 is calling the draft, make that its fault in place of raising."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    callbacks = (Draft.write.__code__, Draft.readinto.__code__, Draft.truncate.__code__)

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as interruption:
            if frame is None or frame.f_code not in callbacks:
                raise
            draft.fault = interruption

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
