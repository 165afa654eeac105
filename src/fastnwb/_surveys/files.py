"""Which files are meant, and the work on each of them, here or on an executor."""

import gc
import glob
import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Literal, Protocol, TypeAlias, TypeVar

from fastnwb._errors import cause_of
from fastnwb._settings import settings
from fastnwb._surveys.sources import Source, opened
from fastnwb._urls import display_name, is_url, redact
from fastnwb._zarr.places import is_store

Location: TypeAlias = "str | os.PathLike[str]"
Files: TypeAlias = "Location | Iterable[Location]"
Errors: TypeAlias = Literal["raise", "skip"]
Answer = TypeVar("Answer", covariant=True)

SUFFIXES = (".nwb", ".nwb.zarr")
# Shorter work needs no sign of life.
PROGRESS_AFTER_SECONDS = 1.0


class BadQuestionError(ValueError):
    """The caller's fault, and no file's, so it is never skipped."""


class Question(Protocol[Answer]):
    """It is pickled for an executor."""

    @property
    def patterns(self) -> Sequence[str]:
        """The objects that it needs, for a URL to fetch ahead."""

    def __call__(self, file: Source, name: str) -> Answer: ...


def listed(files: Files) -> list[str]:
    if not isinstance(files, (str, os.PathLike)):
        try:
            return [_expanded(os.fsdecode(file)) for file in files]
        except TypeError:
            raise TypeError(f"files must be paths or URLs, not {files!r:.80}") from None
    given = os.fspath(files)
    path = _expanded(given)
    if os.path.isdir(path) and not is_store(path):
        found = sorted(_files_below(path, set()))
    elif is_url(path) or os.path.lexists(path) or glob.escape(path) == path:
        return [path]
    else:
        found = sorted(glob.glob(path, recursive=True))
    if not found:
        sought = f" (only {' and '.join(SUFFIXES)} count)" if os.path.isdir(path) else ""
        raise FileNotFoundError(f"no NWB file was found for {given}{sought}")
    return found


def _expanded(path: str) -> str:
    return os.path.expanduser(path) if path[:1] == "~" and not os.path.lexists(path) else path


def _files_below(folder: str, above: set[str]) -> Iterator[str]:
    """No store is entered, as it may hold millions of chunks."""
    if (real := os.path.realpath(folder)) in above:
        return
    # As a pattern leaves out hidden files, it also leaves out git-annex's second copies.
    for path in glob.iglob(os.path.join(glob.escape(folder), "*")):
        if os.path.isdir(path) and not is_store(path):
            yield from _files_below(path, above | {real})
        elif path.endswith(SUFFIXES):
            yield path


def shown(name: str) -> str:
    return display_name(name) if is_url(name) else name


def ask(
    question: Question[Answer],
    files: Files,
    storage_options: Mapping[str, object] | None,
    errors: Errors,
    executor: Executor | None,
) -> list[tuple[str, Answer]]:
    """Each file's name and answer, in the order given."""
    if errors not in ("raise", "skip"):
        raise ValueError(f"errors must be 'raise' or 'skip', not {errors!r}")
    names = listed(files)
    answers: dict[int, Answer] = {}
    faults: dict[int, OSError] = {}
    outcomes = _outcomes(question, names, dict(storage_options or {}), executor)
    with closing(outcomes), _progress(len(names)) as advance:
        for i, outcome in outcomes:
            if not isinstance(outcome, OSError):
                answers[i] = outcome
            elif errors == "raise":
                raise outcome
            else:
                faults[i] = outcome
            advance()
    if faults:
        causes = "".join(f"\n  {faults[i]}" for i in sorted(faults))
        warnings.warn(f"skipped {len(faults)} of {len(names)} files:{causes}", stacklevel=3)
    return [(names[i], answers[i]) for i in sorted(answers)]


def _outcomes(
    question: Question[Answer],
    names: list[str],
    options: Mapping[str, object],
    executor: Executor | None,
) -> Generator[tuple[int, Answer | OSError], None, None]:
    # A worker may have another working directory.
    places = [name if is_url(name) else os.path.abspath(name) for name in names]
    tasks = [partial(_answer, question, *file, options) for file in zip(places, names, strict=True)]
    if executor is None and sum(map(is_url, names)) < 2:
        # h5py has one lock, so threads gain only where they wait.
        yield from ((i, task()) for i, task in enumerate(tasks))
        return
    with ExitStack() as stack:
        if executor is None:
            executor = ThreadPoolExecutor(settings.costs.files_in_flight, "fastnwb-survey")
            stack.callback(executor.shutdown, wait=False)
        futures = {executor.submit(task): i for i, task in enumerate(tasks)}
        stack.callback(lambda: [future.cancel() for future in futures])
        for future in as_completed(futures):
            yield futures[future], future.result()
            if not gc.isenabled():  # overlapping fetches would keep it paused to the end
                gc.collect(0)


def _answer(
    question: Question[Answer], place: str, name: str, options: Mapping[str, object]
) -> Answer | OSError:
    try:
        with opened(place, options, question.patterns) as file:
            return question(file, name)
    except (BadQuestionError, ImportError, MemoryError):
        raise
    except Exception as error:  # h5py and pynwb raise all kinds for a file that they do not take
        cause = redact(cause_of(error)).removeprefix(f"cannot read {shown(name)}: ")
        kinds = (FileNotFoundError, PermissionError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
        return kind(f"cannot read {shown(name)}: {cause}")


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    if not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit="file", delay=PROGRESS_AFTER_SECONDS, leave=False) as bar:
        yield bar.update
