"""Take the least out of a file that lets pynwb construct it, or say why nothing does."""

from collections.abc import Iterator
from contextlib import contextmanager

from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import DatasetBuilder, GroupBuilder

from fastnwb._common.errors import Errors, cause_of, escaped
from fastnwb._opening.builder_trees import members_of, walk_builders
from fastnwb._opening.parts.culprits import mend
from fastnwb._opening.parts.faults import cause_in_a_line, failing_builders, is_fault_of_medium
from fastnwb._opening.parts.pruning import CONTENTS_ADVICE, Pruning
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._plugin.io_state import state_of
from fastnwb._storage.hdf5.stored_objects import is_nwb, single, text_of


def leave_out_failing(io: HDF5IO, top: GroupBuilder, errors: Errors) -> None:
    """Mend or remove builders until ``top`` can be constructed, or raise what prevents that.

    A round finds all that fail by themselves. The next finds those that cannot do without them,
    so there are no more rounds than objects are nested deep.
    """
    state = state_of(io)
    pruning = state.pruning
    assert pruning is not None
    while failing := list(failing_builders(top, io.manager)):
        steps = pruning.steps
        causes: dict[str, str] = {}
        try:
            for builder, error in failing:
                lost = pruning.shortened.get(id(builder))
                if error.args == ("bands",) and _pass_without_bands(io, pruning, errors):
                    continue
                may_mend = errors == "skip" and builder.source == top.source
                if may_mend and (
                    mend(builder, pruning, io.manager) or pruning.read_as_core_type(builder, error)
                ):
                    state.has_faults = True
                    continue
                if builder is top or not (lost or errors == "skip"):
                    raise error from error.__cause__
                state.has_faults |= not lost
                cause = (f"without {lost[1:]}, " if lost else "") + cause_in_a_line(error)
                causes |= dict.fromkeys(pruning.paths_of(builder), cause)
        finally:
            io.manager.clear_cache()
        pruning.leave_out(causes)
        if pruning.steps == steps:
            raise failing[0][1]


class _GroupsWithoutBands(dict[str, GroupBuilder]):
    """The groups of a series, which answer a look at the type of its absent table of bands."""

    def __missing__(self, name: str) -> GroupBuilder:
        if name != "bands":
            raise KeyError(name)
        return GroupBuilder(name, attributes={"neurodata_type": ""})


def _pass_without_bands(io: HDF5IO, pruning: Pruning, errors: Errors) -> bool:
    """Get each ``DecompositionSeries`` without bands past pynwb's mapper of the file.

    The table is optional, but that mapper looks it up in every such series before it builds any.
    """
    state, steps = state_of(io), pruning.steps
    assert state.root is not None
    for series in walk_builders(state.root):
        is_of_type = text_of(series.attributes, "neurodata_type") == "DecompositionSeries"
        if not (is_of_type and isinstance(series, GroupBuilder) and type(series.groups) is dict):
            continue
        is_shortened = id(series) in pruning.shortened
        if "bands" not in series.groups and (is_shortened or errors == "skip"):
            dict.__setitem__(series, "groups", _GroupsWithoutBands(series.groups))
            pruning.steps += 1
            if not is_shortened:
                state.has_faults = True
                pruning.remarks += (
                    (path, "it has no bands, and gets an empty table of them")
                    for path in pruning.paths_of(series)
                )
    return pruning.steps > steps


@contextmanager
def explaining_refusal(io: HDF5IO) -> Iterator[None]:
    """If a ``with`` block cannot rescue a file, name its version or the field, and what is left."""
    state, types = state_of(io), SchemaTypes(io.manager.namespace_catalog)
    assert state.root is not None
    advice = CONTENTS_ADVICE
    if not any(types.type_key in found.attributes for found in walk_builders(state.root)):
        advice = "It has no objects of NWB for fastnwb.read_contents to list; open it with h5py"
    try:
        yield
    except Exception as error:
        if is_fault_of_medium(error) or CONTENTS_ADVICE in str(error):
            raise
        cause = _wrong_version(state.root) or _faulty_fields(state.root, types)
        is_array = getattr(state.root.attributes.get("nwb_version"), "shape", ())
        if cause is None and is_array and isinstance(error, AttributeError):
            cause = (
                "its nwb_version is an array, which pynwb takes only with "
                "FastNWBHDF5IO(path).read(skip_version_check=True, errors='skip')"
            )
        if cause is None:
            version = text_of(state.root.attributes, "nwb_version")
            cause = f"it is of version {version}, and pynwb fails with {cause_of(error)}"
        message = f"cannot read {state.name}: {cause}. {advice}"
        raise ValueError(escaped(message)) from error


def _wrong_version(root: GroupBuilder) -> str | None:
    """What keeps a file from being one of NWB 2, if anything does."""
    if is_nwb(root.attributes):
        return None
    version = text_of(root.attributes, "nwb_version")
    # NWB 1 and the drafts of NWB 2 have it in a dataset.
    for name in ("nwb_version", "neurodata_version"):
        if version is None and name in root.datasets:
            version = text_of({name: _single_value(root.datasets[name])}, name)
    if version is None:
        return "it has no nwb_version, so it is no NWB file"
    return f"its version is {version}, and pynwb reads only the released NWB 2 and later"


def _faulty_fields(root: GroupBuilder, types: SchemaTypes) -> str | None:
    """The fields that every file must have, and that this one lacks or has in another form."""
    members = members_of(root)
    faults = [
        f"its attribute {name} is an array, and not one text"
        for name in (types.type_key, "namespace")
        if getattr(root.attributes.get(name), "shape", ())
    ]
    for spec in getattr(types.spec_of_root({}), "datasets", ()):
        member = members.get(spec.name)
        if not isinstance(member, DatasetBuilder):
            faults += [f"it lacks {spec.name}"] if spec.required else []
        elif spec.shape is None and not isinstance(_single_value(member), (str, bytes)):
            faults.append(f"its {spec.name} is not one text")
        elif spec.shape is not None and not _is_list_of_texts(member):
            faults.append(f"its {spec.name} is no list of texts")
    version = text_of(root.attributes, "nwb_version")
    return f"it is of version {version}, and {' and '.join(faults)}" if faults else None


def _single_value(dataset: DatasetBuilder) -> object:
    data = dataset.data
    return single(data[:]) if getattr(data, "shape", None) == (1,) else data


def _is_list_of_texts(dataset: DatasetBuilder) -> bool:
    data = dataset.data
    return len(getattr(data, "shape", None) or ()) == 1 and data.dtype.kind in "OS"
