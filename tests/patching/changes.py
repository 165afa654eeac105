"""Changes of hdmf and pynwb such as a later release might bring. Each is for a process of its own.

A change returns the names of the techniques that must step aside for it.
"""

import functools
import inspect
import os
import sys
import tempfile
import types
import warnings
from collections import deque

import hdmf
import hdmf.utils
import numpy as np
import pynwb
from hdmf.backends.hdf5 import HDF5IO, h5_utils
from hdmf.build import DatasetBuilder, GroupBuilder, ObjectMapper, TypeMap
from hdmf.common import AlignedDynamicTable, DynamicTable, DynamicTableRegion, VectorIndex
from hdmf.container import Data
from hdmf.utils import StrDataset
from pynwb.base import TimeSeriesReferenceVectorData
from pynwb.misc import Units

CHANGES = {}


def change(function):
    CHANGES[function.__name__] = function
    return function


def after(owner, name, edit):
    """Pass the result of a method through ``edit(result, self)``, and keep its signature."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def changed(self, *args, **kwargs):
        return edit(original(self, *args, **kwargs), self)

    setattr(owner, name, changed)


def rename_private(owner, old, new):
    """Rename an attribute in all the code of a class."""
    for member in vars(owner).values():
        inner = [cell.cell_contents for cell in getattr(member, "__closure__", None) or ()]
        for function in filter(inspect.isfunction, [member, *inner]):
            names = tuple(new if name == old else name for name in function.__code__.co_names)
            function.__code__ = function.__code__.replace(co_names=names)


def type_maps_in_use():
    return [vars(pynwb)["__TYPE_MAP"], vars(hdmf.common)["__TYPE_MAP"]]


# These change nothing that a user can see.


@change
def nothing():
    return []


@change
def builders_have_a_new_field():
    for kind in (DatasetBuilder, GroupBuilder):
        after(kind, "__init__", lambda _, builder: setattr(builder, "_new", []))
    return []


@change
def type_maps_have_new_and_renamed_fields():
    def add_fields(_, type_map):
        type_map._seen, type_map._log = set(), deque()

    def refuse_a_second_file(container, type_map):
        assert not type_map._seen
        if container.name == "root":
            type_map._seen.add(container.object_id)
        return container

    rename_private(TypeMap, "_TypeMap__mappers", "_made_mappers")
    after(TypeMap, "__init__", add_fields)
    after(TypeMap, "construct", refuse_a_second_file)
    for type_map in type_maps_in_use():
        add_fields(None, type_map)
        type_map._made_mappers = vars(type_map).pop("_TypeMap__mappers")
    return []


@change
def the_working_directory_is_deleted():
    if sys.platform != "win32":  # which does not allow it
        sys.path[:] = map(os.path.abspath, sys.path)  # or later imports of packages may fail
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
    return []


@change
def loading_a_schema_warns():
    after(TypeMap, "load_namespaces", lambda r, _: warnings.warn("loaded", stacklevel=1) or r)
    return []


@change
def pandas_warns_of_how_stock_makes_a_frame():
    scope = {"__name__": "pandas.core.frame", "warnings": warnings}
    warn = eval("lambda frame, _: warnings.warn('slow', FutureWarning) or frame", scope)
    after(DynamicTable, "_DynamicTable__get_selection_as_df", warn)
    return []


@change
def a_method_is_traced():
    get = VectorIndex.get
    VectorIndex.get = lambda *args, **kwargs: get(*args, **kwargs)
    return []


# Opening.


@change
def a_type_map_has_a_cache_that_cannot_be_cloned():
    def add_cache(_, type_map):
        type_map._look_up = functools.lru_cache(lambda: type_map)

    after(TypeMap, "__init__", add_cache)
    return ["shared schemas"]


@change
def a_mapper_has_state_that_a_clone_would_share():
    after(ObjectMapper, "__init__", lambda _, m: setattr(m, "_notes", types.SimpleNamespace()))
    return ["shared schemas"]


@change
def a_type_map_renames_a_method():
    rename_private(TypeMap, "get_container_cls_dt", "type_of_class")
    TypeMap.type_of_class = TypeMap.get_container_cls_dt
    del TypeMap.get_container_cls_dt
    return ["shared schemas"]


@change
def the_reader_strips_text():
    def strip(attributes, _):
        return {k: v.strip() if isinstance(v, str) else v for k, v in attributes.items()}

    after(HDF5IO, "_HDF5IO__read_attrs", strip)
    return ["builders"]


@change
def the_reader_gives_python_numbers():
    def convert(builder, _):
        if isinstance(builder.data, np.number):
            builder["data"] = builder.data.item()
        return builder

    after(HDF5IO, "_HDF5IO__read_dataset", convert)
    return ["builders"]


@change
def the_reader_decodes_fixed_text():
    def decode(builder, _):
        if getattr(builder.dtype, "kind", None) == "S" and builder.maxshape:
            builder["data"] = StrDataset(builder.data, "ascii")
        return builder

    after(HDF5IO, "_HDF5IO__read_dataset", decode)
    return ["builders"]


@change
def the_reader_renames_a_private_field():
    rename_private(HDF5IO, "_HDF5IO__built", "_builders")
    return ["builders"]


@change
def docval_refuses_empty_text():
    parse = vars(hdmf.utils)["__parse_args"]

    def strict(*args, **kwargs):
        verdict = parse(*args, **kwargs)
        if isinstance(verdict["args"].get("text"), str) and not verdict["args"]["text"]:
            verdict["value_errors"].append("empty text")
        return verdict

    vars(hdmf.utils)["__parse_args"] = strict
    return ["docval cache"]


@change
def docval_is_gone():
    """The IO classes get signatures, and hdmf.utils loses all of docval."""
    described = (pynwb.NWBHDF5IO, "__init__"), (pynwb.NWBHDF5IO, "read"), (HDF5IO, "__init__")
    for owner, name in (*described, (DynamicTable, "to_dataframe"), (HDF5IO, "write_dataset")):
        checked = getattr(owner, name)
        arguments = [{"name": "self"}, *hdmf.utils.get_docval(checked)]
        vars(checked).clear()
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        checked.__signature__ = inspect.Signature(
            [inspect.Parameter(a["name"], kind, default=a.get("default", empty)) for a in arguments]
        )
    vars(getattr(pynwb, "read_nwb", docval_is_gone)).clear()
    gone = ("docval", "get_docval", "__parse_args", "AllowPositional", "getargs", "popargs")
    without = types.ModuleType("hdmf.utils")
    vars(without).update({k: v for k, v in vars(hdmf.utils).items() if k not in gone})
    hdmf.utils = sys.modules["hdmf.utils"] = without
    sys.modules["hdmf_zarr"] = None  # whose releases so far need docval
    return ["docval cache"]


@change
def a_needed_method_is_gone():
    original = ObjectMapper.no_convert
    del ObjectMapper.no_convert
    hdmf.backends.hdf5.h5tools.ObjectMapper = types.SimpleNamespace(no_convert=original)
    return ["patches of hdmf and pynwb"]


# Tables.


@change
def flat_columns_give_float64():
    is_float32 = lambda values: getattr(values, "dtype", None) == np.float32  # noqa: E731
    after(Data, "get", lambda values, _: values.astype("f8") if is_float32(values) else values)
    return ["Data.get"]


@change
def text_is_stripped():
    after(StrDataset, "__getitem__", lambda text, _: text.strip() if type(text) is str else text)
    return ["StrDataset.__getitem__"]


@change
def ragged_columns_rename_their_argument():
    get = VectorIndex.get
    VectorIndex.get = lambda self, key, **kwargs: get(self, key, **kwargs)
    return ["VectorIndex.get"]


@change
def regions_give_row_numbers_by_default():
    DynamicTableRegion.get.__defaults__ = (True, True)
    return ["DynamicTableRegion.get"]


@change
def regions_as_frames_get_a_new_index():
    after(DynamicTableRegion, "to_dataframe", lambda frame, _: frame.reset_index())
    return ["DynamicTableRegion.to_dataframe"]


@change
def regions_are_no_longer_frames():
    del DynamicTableRegion.to_dataframe
    return ["DynamicTableRegion.to_dataframe"]


@change
def tables_take_a_new_option():
    get = DynamicTable.get

    def with_copy(self, key, default=None, df=True, index=True, copy=False, **kwargs):
        return get(self, key, default, df, index, **kwargs)

    DynamicTable.get = with_copy
    return ["DynamicTable.get"]


@change
def frames_sort_their_columns():
    def sort(frame, _):
        return frame[sorted(frame.columns)]

    after(DynamicTable, "_DynamicTable__get_selection_as_df", sort)
    return ["DynamicTable.get", "DynamicTable.to_dataframe", "DynamicTableRegion.to_dataframe"]


@change
def frames_are_deprecated():
    after(DynamicTable, "to_dataframe", lambda f, _: warnings.warn("old", stacklevel=1) or f)
    return ["DynamicTable.to_dataframe", "DynamicTableRegion.to_dataframe"]


@change
def aligned_tables_rename_their_argument():
    get = AlignedDynamicTable.get
    AlignedDynamicTable.get = lambda self, key, **kwargs: get(self, key, **kwargs)
    return ["AlignedDynamicTable.get"]


@change
def references_come_as_tuples():
    as_tuple = lambda found, _: tuple(found) if type(found) is list else found  # noqa: E731
    after(h5_utils.AbstractH5ReferenceDataset, "__getitem__", as_tuple)
    return ["AbstractH5ReferenceDataset.__getitem__"]


@change
def references_are_iterated_backwards():
    after(h5_utils.DatasetOfReferences, "__iter__", lambda found, _: reversed(list(found)[1:]))
    return ["AbstractH5ReferenceDataset.__iter__"]


@change
def compounds_keep_bytes():
    h5_utils.AbstractH5TableDataset._get_utf = lambda self, text: text
    return ["AbstractH5TableDataset.__getitem__"]


@change
def series_references_come_as_tuples():
    as_tuple = lambda found, _: tuple(found) if type(found) is list else found  # noqa: E731
    after(TimeSeriesReferenceVectorData, "get", as_tuple)
    return ["TimeSeriesReferenceVectorData.get"]


@change
def spike_intervals_are_half_open():
    get = Units.get_unit_spike_times

    @functools.wraps(get)
    def half_open(self, index, in_interval=None):
        start, stop = in_interval or (None, None)
        return get(self, index, in_interval and (start, np.nextafter(stop, 0)))

    Units.get_unit_spike_times = half_open
    return ["Units.get_unit_spike_times"]
