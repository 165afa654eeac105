"""Check the arguments that the analysis calls share."""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fastnwb._selection.axes import Array

# A list, an array or a pandas column of times.
Seconds: TypeAlias = Collection[float]
Fill: TypeAlias = complex | str | bytes | np.generic


def as_seconds(times: object, argument: str, name: str) -> Array:
    """A vector of floats, in the precision that they have. pandas' missing values become NaN."""
    seconds = np.asarray(times)
    if seconds.dtype.kind == "O" and not any(isinstance(t, (str, bytes)) for t in seconds.flat):
        seconds = np.where(pd.isna(seconds), np.nan, seconds).astype(float)
    if seconds.dtype.kind not in "iuf":
        raise TypeError(f"{argument} for '{name}' must be numbers of seconds, not {seconds.dtype}")
    if seconds.ndim != 1:
        raise ValueError(
            f"{argument} for '{name}' must be a sequence of seconds, not of shape {seconds.shape}"
        )
    return seconds if seconds.dtype.kind == "f" else seconds.astype(float)


def as_intervals(starts: object, stops: object, name: str) -> tuple[Array, Array]:
    """Two vectors of float64."""
    firsts, lasts = as_seconds(starts, "starts", name), as_seconds(stops, "stops", name)
    if len(firsts) != len(lasts):
        raise ValueError(
            f"starts and stops for '{name}' must have one length, "
            f"not {len(firsts)} and {len(lasts)}"
        )
    return firsts.astype(float, copy=False), lasts.astype(float, copy=False)


def holding(dtype: np.dtype[Any], fill: Fill, argument: str, name: str) -> np.dtype[Any]:
    """``dtype`` if it can hold ``fill``, and else the smallest that holds both."""
    value = np.asarray(fill)
    if value.ndim:
        raise TypeError(f"{argument} for '{name}' must be a single value")
    if value.dtype.kind not in "biufc" or dtype.kind not in "biuf":
        if dtype.kind in "biufc" and value.dtype.kind not in "biufc":
            raise TypeError(f"{argument} for '{name}' must be a number, not {fill!r}")
        return dtype
    if dtype.kind == "f" and value.dtype.kind != "c":
        return dtype
    with np.errstate(invalid="ignore"):
        fits = value.dtype.kind != "c" and value.astype(dtype) == value
    return dtype if fits else np.promote_types(dtype, value.dtype)
