"""Types for the first parameter of a patch: the method of hdmf or pynwb that it replaces.

With these, mypy checks that a patch takes what its original takes, and calls it rightly. They are
protocols because ``Callable`` cannot spell a default or ``**kwargs``. Their parameters have hdmf's
names, as callers may use keywords.
"""

from typing import Any, ParamSpec, Protocol, TypeVar

from hdmf.common.alignedtable import AlignedDynamicTable
from hdmf.common.table import DynamicTable, DynamicTableRegion, EnumData, VectorIndex
from pandas import DataFrame

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)  # the class that has the method


class Method(Protocol[T_contra, P, R_co]):
    """Any method whose patch only passes the arguments on."""

    def __call__(self, instance: T_contra, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class DocvalMethod(Protocol[T_contra, R_co]):
    """A method under hdmf's ``docval``, which takes any arguments and checks them when called."""

    def __call__(self, instance: T_contra, /, *args: Any, **kwargs: Any) -> R_co: ...


class ColumnGet(Protocol[T_contra]):
    """``VectorData.get``, or a subclass's that takes the same."""

    def __call__(self, column: T_contra, /, key: object, **kwargs: Any) -> Any: ...


class IndexGet(Protocol):
    """``VectorIndex.get``."""

    def __call__(self, column: VectorIndex, /, arg: object, **kwargs: Any) -> Any: ...


class EnumGet(Protocol):
    """``EnumData.get``, which takes its options by position too."""

    def __call__(self, column: EnumData, /, arg: object, *args: bool, **kwargs: Any) -> Any: ...


class RegionGet(Protocol[T_contra]):
    """``DynamicTableRegion.get``."""

    def __call__(
        self, region: T_contra, /, arg: object, index: bool = ..., df: bool = ..., **kwargs: Any
    ) -> Any: ...


class TableGet(Protocol):
    """``DynamicTable.get``."""

    def __call__(
        self, table: DynamicTable, /, key: object, default: object = ..., df: bool = ...,
        index: bool = ..., **kwargs: Any,
    ) -> Any: ...  # fmt: skip


class AlignedGet(Protocol):
    """``AlignedDynamicTable.get``."""

    def __call__(self, table: AlignedDynamicTable, /, item: object, **kwargs: Any) -> Any: ...


class RegionToFrame(Protocol):
    """``DynamicTableRegion.to_dataframe``."""

    def __call__(self, region: DynamicTableRegion, /, **kwargs: Any) -> DataFrame: ...
