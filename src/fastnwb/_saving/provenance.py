"""What a part says of itself: its identifier, its dates, its notes and its object ids."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from uuid import uuid4

import h5py
import numpy as np

from fastnwb._common.urls import display_name, is_dandi_name, is_url
from fastnwb._engine.selection.axes import Array
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._opening.parts.choice import Choice
from fastnwb._saving.places import Place, Places
from fastnwb._saving.source_files import local_paths

# The notes list this many runs of a table's rows, which keeps them readable.
MAX_LISTED_RUNS = 20


def new_object_ids(places: Places, cut: Iterable[Place]) -> dict[Place, str]:
    """New ids for the root, for what was cut or has lost a member, and for the objects around."""
    changed = {*cut, *(place for place in places.by_path.values() if place.is_shortened)}
    for place in list(changed):
        while not (place := places.parent_of(place)).is_collection:
            changed.add(place)
    with_id = [place for place in changed if "object_id" in place.stored.attrs]
    return {place: str(uuid4()) for place in (places.root, *with_id)}


def choice_in_words(
    choice: Choice, rows: Mapping[str, KeptRows], between: tuple[float, float] | None
) -> str:
    """The arguments that chose a part. ``rows`` is by the absolute paths of the tables."""
    said = choice.arguments()
    said += [f"rows of '{path[1:]}': {_runs_in_words(kept)}" for path, kept in rows.items()]
    if between is not None:
        said.append(f"between=({between[0]}, {between[1]}) seconds")
    return "; ".join(said) or "all of it"


def _runs_in_words(rows: KeptRows) -> str:
    runs = zip(rows.starts[:MAX_LISTED_RUNS], rows.lengths[:MAX_LISTED_RUNS], strict=True)
    said = [f"{start}-{start + n - 1}" if n > 1 else str(start) for start, n in runs if n]
    more = f", ... ({rows.count} in all)" if len(rows.starts) > MAX_LISTED_RUNS else ""
    return ", ".join(said) + more or "none"


def own_fields(
    places: Places,
    source: str,
    identifier: str | None,
    chosen: str,
    left_whole: Iterable[Place],
    left_out: Iterable[str],
) -> dict[str, Array]:
    """The values of the fields that tell a part from its source, by path."""
    notes = (
        f"This file is a part of '{_public_name(source)}', whose identifier is "
        f"'{''.join(_texts(places, '/identifier'))}'. It was saved by fastnwb.save_part with: "
        f"{chosen}. Summary columns, such as mean waveforms, rates and quality metrics, still "
        "describe the whole session."
    )
    if whole := ", ".join(map(str, left_whole)):
        notes += f" Not cut, and so still of the whole session: {whole}."
    if lacking := ", ".join(f"'{path[1:]}'" for path in sorted(left_out)):
        notes += f" Also left out: {lacking}."
    mended = sorted({path for path, _ in places.pruning.remarks if path in places.by_path})
    if listed := ", ".join(f"'{path[1:] or '/'}'" for path in mended):
        notes += f" Altered so that pynwb reads them: {listed}."
    now = datetime.now().astimezone().isoformat()
    dates = [*_texts(places, "/file_create_date"), now]
    old_notes = filter(None, _texts(places, "/general/notes"))
    return {
        "/identifier": np.array(identifier or str(uuid4()), h5py.string_dtype()),
        "/file_create_date": np.array(dates, h5py.string_dtype("ascii")),
        "/general/notes": np.array("\n\n".join([*old_notes, notes]), h5py.string_dtype()),
    }


def _texts(places: Places, path: str) -> Iterator[str]:
    place = places.by_path.get(path)
    if place is not None and place.stored.shape is not None:
        for value in np.ravel(place.stored[()]).tolist():
            yield value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _public_name(source: str) -> str:
    """The name of a source without its folder, which in a URL too may be private or a secret."""
    if is_dandi_name(source):
        return display_name(source)
    if is_url(source) and not local_paths(source):
        source = display_name(source.rpartition("::")[2])
        name = posixpath.basename(source.rstrip("/"))
    else:
        name = os.path.basename(local_paths(source)[-1])
    return os.fsencode(name).decode(errors="replace")
