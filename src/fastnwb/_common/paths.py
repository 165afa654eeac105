"""Paths in a file as users write them: short names, and what a slip may have meant."""

from collections.abc import Iterable
from difflib import get_close_matches

# The names that are taken in place of a path.
SHORT_NAMES = {
    "trials": "intervals/trials",
    "epochs": "intervals/epochs",
    "electrodes": "general/extracellular_ephys/electrodes",
}
# A message names this many paths that came close, which can still be taken in at a glance.
MAX_CLOSE_PATHS = 5
# The least similarity, by difflib, of a close name. A slip in a name of four letters has this much.
CLOSE_RATIO = 0.75


def paths_of(given: Iterable[str]) -> list[str]:
    """The absolute paths that paths and short names stand for."""
    names = (SHORT_NAMES.get(name, name).split("/") for name in given)
    return ["/" + "/".join(filter(None, path)) for path in names]


def close_paths(wanted: str, paths: Iterable[str]) -> list[str]:
    """The paths that may have been meant by one that is not among them, the likeliest first.

    These have the same last name elsewhere, a similar last name, or one that contains it. Case is
    ignored. Whole paths only rank them, as all that share a long parent would pass for close.
    """

    def last_name(path: str) -> str:
        return path.rstrip("/").rpartition("/")[2].lower()

    by_name: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        by_name.setdefault(last_name(path), []).append(path)
    name = last_name(wanted)
    similar = get_close_matches(name, by_name, MAX_CLOSE_PATHS, CLOSE_RATIO)
    containing = [other for other in by_name if name and name in other][:MAX_CLOSE_PATHS]
    close: list[str] = []
    for other in dict.fromkeys(similar + containing):
        close += get_close_matches(wanted, by_name[other], MAX_CLOSE_PATHS, cutoff=0)
    return close[:MAX_CLOSE_PATHS]
