"""Run by peers.py in lazynwb's own environment: time_lazynwb.py FILE TABLE."""

import json
import sys
import time

import lazynwb

REPEATS = 5


def measure(path: str, table: str) -> dict[str, object]:
    times = []
    for _ in range(REPEATS):
        lazynwb.clear_cache()
        start = time.perf_counter()
        try:
            frame = lazynwb.get_df(
                path, table, exact_path=True, exclude_array_columns=False, raise_on_missing=True
            )
        except Exception as error:
            return {"error": type(error).__name__}
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "columns": list(frame.columns)}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
