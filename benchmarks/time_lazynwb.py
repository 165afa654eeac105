"""Run by surveys.py in lazynwb's own environment: time_lazynwb.py JOB_OR_TABLE FILE..."""

import json
import sys
import time

import lazynwb
import polars as pl

REPEATS = 3


def read(job: str, paths: list[str]) -> object:
    if job == "metadata":
        return lazynwb.get_metadata_df(paths, disable_progress=True)
    if job == "scalars":
        return lazynwb.get_df(paths, "/units", exact_path=True, disable_progress=True)
    if job == "spikes":
        units = lazynwb.scan_nwb(paths, "/units", disable_progress=True)
        return units.filter(pl.col("quality") == "good").select("spike_times").collect()
    return lazynwb.get_df(
        paths[0], job, exact_path=True, exclude_array_columns=False, raise_on_missing=True
    )


def measure(job: str, *paths: str) -> dict[str, object]:
    times = []
    for _ in range(REPEATS):
        lazynwb.clear_cache()
        start = time.perf_counter()
        try:
            frame = read(job, list(paths))
        except Exception as error:
            return {"error": type(error).__name__}
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "columns": list(frame.columns)}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
