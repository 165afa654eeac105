"""Run one task on each file of a survey, in this thread or on an executor."""

import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from fastnwb._common.errors import DamagedIndexError, Errors, QueryError, cause_of, check_errors
from fastnwb._common.progress import progress_bar
from fastnwb._common.urls import display_name, is_url, redact
from fastnwb._common.user_warnings import warn_user
from fastnwb._surveys.listing import ListedFile

# A survey reads this many URLs at once, each of which mostly waits for one or two requests.
URLS_IN_FLIGHT = 16

Opened = TypeVar("Opened")
Result = TypeVar("Result", covariant=True)


class FileTask(Protocol[Opened, Result]):
    """Work to run on each file. Must be picklable, as it may run in another process."""

    def open(self, file: ListedFile) -> AbstractContextManager[Opened]:
        """Open a file for this work, and close it after the block."""

    def __call__(self, file: Opened, name: str) -> Result: ...


class Skipped(NamedTuple):
    """The outcome for a file that could not be read, under ``errors="skip"``."""

    message: str


def printable(name: str) -> str:
    """A path as it is, and a URL without its secrets."""
    return display_name(name) if is_url(name) else name


def run_on_files(
    task: FileTask[Opened, Result],
    files: Sequence[ListedFile],
    errors: Errors,
    executor: Executor | None,
) -> list[tuple[str, Result]]:
    """Each file's name and the task's result for it, in the order given. Warns of skipped ones."""
    outcomes = outcomes_on_files(task, files, errors, executor)
    warn_of_skipped([outcome for _, outcome in outcomes])
    return [(name, outcome) for name, outcome in outcomes if not isinstance(outcome, Skipped)]


def warn_of_skipped(outcomes: Sequence[object]) -> None:
    """Give one warning that names each file that was skipped."""
    skipped = [outcome.message for outcome in outcomes if isinstance(outcome, Skipped)]
    if skipped:
        summary = f"skipped {len(skipped)} of {len(outcomes)} files:"
        warn_user("\n  ".join([summary, *skipped]))


def outcomes_on_files(
    task: FileTask[Opened, Result] | Sequence[FileTask[Opened, Result]],
    files: Sequence[ListedFile],
    errors: Errors,
    executor: Executor | None,
) -> list[tuple[str, Result | Skipped]]:
    """Each file's name, and the task's result or why there is none, in the order given.

    ``task`` is one for all the files, or one for each.
    """
    check_errors(errors)
    tasks = task if isinstance(task, Sequence) else [task] * len(files)
    calls = [partial(_run, *job, errors) for job in zip(tasks, files, strict=True)]
    # h5py has one lock, so threads gain only where they wait for the network.
    use_threads = sum(is_url(file.name) for file in files) > 1
    with closing(_as_finished(calls, executor, use_threads)) as finished:
        outcomes = {}
        with progress_bar(len(files), "file") as advance:
            for number, outcome in finished:
                outcomes[number] = outcome
                advance(1)
    return [(file.name, outcomes[number]) for number, file in enumerate(files)]


def _as_finished(
    calls: Sequence[Callable[[], Result]], executor: Executor | None, use_threads: bool
) -> Generator[tuple[int, Result], None, None]:
    """The number and the result of each call as it ends. Closing this cancels the others."""
    if executor is None and not use_threads:
        yield from enumerate(call() for call in calls)
        return
    with ExitStack() as stack:
        if executor is None:
            executor = ThreadPoolExecutor(URLS_IN_FLIGHT, "fastnwb-survey")
            stack.callback(executor.shutdown, wait=False)
        futures = {executor.submit(call): number for number, call in enumerate(calls)}
        for future in reversed(futures):  # so the next to start is the first to be cancelled
            stack.callback(future.cancel)
        for future in as_completed(futures):
            yield futures[future], future.result()


def _run(task: FileTask[Opened, Result], file: ListedFile, errors: Errors) -> Result | Skipped:
    """Open one file and run the task on it. An error is made to name the file."""
    name = file.name
    try:
        with task.open(file) as opened:
            return task(opened, name)
    except (QueryError, ImportError, MemoryError):  # no fault of the file, so never skipped
        raise
    except Exception as error:  # h5py and pynwb raise all kinds for a file that they do not take
        prefix = f"cannot read {printable(name)}: "
        # The message of a KeyError may be no more than the key.
        label = "KeyError: " if isinstance(error, KeyError) else ""
        message = prefix + label + _redacted(cause_of(error), file).removeprefix(prefix)
        if errors == "skip":
            return Skipped(message)
        kinds = (FileNotFoundError, PermissionError, DamagedIndexError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
        raise kind(message) from _without_secrets(error, file)


def _without_secrets(error: Exception, file: ListedFile) -> Exception:
    """The error, or its traceback as redacted text if that quotes a URL's login or query."""
    if printable(file.location) == file.location:
        return error
    text = "".join(traceback.format_exception(error))
    redacted = _redacted(text, file)
    return error if redacted == text else OSError(redacted)


def _redacted(text: str, file: ListedFile) -> str:
    """The text without the secrets of any URL. The file's own is also found if it has a space."""
    return redact(text.replace(file.location, printable(file.location)))
