"""Check the target of a part, and replace it in one go by a draft that is written beside it."""

import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

from fastnwb._saving.source_files import is_same_file

if sys.platform != "win32":
    import fcntl

# A draft is named after this much of its target's name, so that it stays within 255 bytes.
NAME_CHARACTERS = 40
# Bits of a file's mode.
OWNER, GROUP, OTHERS = 0o600, 0o060, 0o006


def check_target(target: str, sources: Iterable[str], overwrite: bool) -> None:
    if any(is_same_file(source, target) for source in sources):
        raise ValueError(f"the target {target} is the source, or a file that it links to")
    if os.path.isdir(target):
        raise IsADirectoryError(f"the target {target} is a folder")
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(f"{target} exists; pass overwrite=True to replace it")
    if not os.path.isdir(os.path.dirname(os.path.realpath(target))):
        raise FileNotFoundError(f"the folder of the target {target} does not exist")


@contextmanager
def replacing(target: str, sources: Iterable[str], overwrite: bool) -> Iterator[str]:
    """Yield the path of an empty draft, which replaces the target if the block succeeds.

    Nobody may read it who may not read all the ``sources``, and the target if that exists.
    """
    final = os.path.realpath(target)
    folder, name = os.path.split(final)
    prefix = f".{name[:NAME_CHARACTERS]}.{zlib.crc32(os.fsencode(name)):08x}."
    _remove_abandoned(folder, re.compile(rf"{re.escape(prefix)}[0-9a-f]{{32}}\.part"))
    draft = os.path.join(folder, f"{prefix}{uuid4().hex}.part")
    models = [os.stat(path) for path in (*sources, final) if os.path.exists(path)]
    try:
        with ExitStack() as in_use:
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, _mode(models))
            in_use.callback(os.close, descriptor)
            if sys.platform != "win32":
                status = os.fstat(descriptor)
                mode = _mode(models, status.st_gid)
                # The umask holds for a new target, and an old one keeps its mode.
                mode &= ~0 if os.path.exists(final) else status.st_mode
                with suppress(OSError):  # some file systems have no modes, and some no locks
                    os.fchmod(descriptor, mode)
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            yield draft
            check_target(target, [], overwrite)  # which may have come into being meanwhile
            if sys.platform == "win32":  # where an open file cannot be renamed
                in_use.close()
            os.replace(draft, final)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _mode(models: list[os.stat_result], group: int | None = None) -> int:
    """The mode that gives others only what all these files do, for a file of that group."""
    mode = OWNER | GROUP | OTHERS
    for model in models:
        mode &= OWNER | model.st_mode
        if group not in (None, model.st_gid):  # to that file, this group's members are others
            mode &= ~GROUP | (model.st_mode & OTHERS) << 3
    return mode


def _remove_abandoned(folder: str, drafts: re.Pattern[str]) -> None:
    """Remove the drafts of killed processes. One in use is locked, or on Windows open."""
    with suppress(PermissionError):  # a folder may let one write and not list
        for name in filter(drafts.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                if not _is_locked(path := os.path.join(folder, name)):
                    os.unlink(path)


def _is_locked(path: str) -> bool:
    if sys.platform != "win32":
        with open(path, "r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # any other kind is for a file system without locks
                return isinstance(error, BlockingIOError)
    return False
