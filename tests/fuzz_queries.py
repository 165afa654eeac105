"""Differential fuzz of `read_table`'s ``where`` against pandas' query on stock's joined frame.

Each seed writes a few files whose columns differ in dtype or are absent, and tries random queries.

A long run: python -m tests.fuzz_queries --seconds 600
"""

import sys
import warnings

import numpy as np
import pandas as pd
from pynwb import NWBHDF5IO

import fastnwb
from tests.support.by_hand import TableWriter, empty_file, pick, texts
from tests.support.long_run import failures_of, long_run

QUERIES_PER_SEED = 40
LABELS = ["good", "mua", "é # `x`", "it's", ""]
NUMBERS = {"snr": ["f8", "f4", "f2"], "count": ["i8", "u1", "i2", "f4"], "peak time": ["f8", "u8"]}
VARIABLES = {
    "limit": 0.1,
    "labels": ["good", "it's"],
    "label_set": {"mua", "é # `x`"},
    "raw_labels": [b"good", "é # `x`".encode()],
    "raw_array": np.array([b"mua", b"it's"]),
    "raw_series": pd.Series([b"good", "mua"]),
    "best": b"good",
    "numbers": np.array([1, 200, 0.1]),
    "is_long": lambda cell: isinstance(cell, bytes) and len(cell) > 3,
}
NUMBER_TESTS = (
    "{n} > 0.1", "{n} == 0.1", "{n} != 1", "{n} <= @limit", "0 < {n} < 100", "{n} - 5 < 0",
    "{n} * 2 > 300", "{n} in @numbers", "{n} not in [1, 3]", "{n}.isna()", "{n}.between(0.1, 3)",
    "abs({n} - 1) < 1", "sqrt({n}) > 1", "{n} >= {m}", "({n} + {m}).abs() > 1.1", "{n} % 2 == 1",
    "{n}.fillna(0) == 0", "{n} < inf", "{n} == {n}", "{n}.astype('str') == '1'",
)  # fmt: skip
TEXT_TESTS = (
    "{t} == 'good'", '{t} != "it\'s"', "{t} == 'é # `x`'", "{t} in @labels", "{t} < 'h'",
    "{t} not in @label_set", "{t}.isin(['mua', ''])", "{t}.str.contains('oo')", "{t}.notna()",
    "{t}.str.startswith('m', na=False)", "{t}.str.len() > 3", "{t}.str.upper() == 'MUA'",
    "{t}.fillna('none') == 'none'", "{t}.between('a', 'h')", "{t} == '''mua'''",
    "{t} not in ['mua', None]",
)  # fmt: skip
BYTES_TESTS = (
    "raw == @best", "raw == b'mua'", "raw in @raw_labels", "raw not in @raw_labels",
    "raw.isin(@raw_array)", "raw in @raw_series", "raw in [b'good', 'mua']", "raw != @best",
    "raw.map(@is_long)", "raw.str.len() == 7", "raw.isna()", "raw.str.decode('utf-8') == 'mua'",
)  # fmt: skip
OTHER_TESTS = (
    "flag", "flag == True", "flag != True", "flag == 0", "id - 3 < 0", "id in [0, 2]",
    "file.str.endswith('1.nwb')", "times.str.len() > 1", "times.str[0] > 0.5",
    "session_start_time > '2020-01-02T00:00Z'", "session_start_time.dt.year == 2021",
)  # fmt: skip


def write_session(path, rng):
    rows = pick(rng, [0, 1, 4, 4, 4, 4])
    with empty_file(path) as file:
        file["session_start_time"][()] = (
            f"{rng.integers(2019, 2022)}-05-06T00:00+0{rng.integers(2)}:00"
        )
        if rng.random() < 0.6:
            file["general/lab"] = pick(rng, LABELS)
        table = TableWriter(file, "acquisition/t", np.arange(rows, dtype=pick(rng, ["i8", "i2"])))
        lengths = rng.integers(1, 3, rows)
        columns = {
            **{
                name: rng.choice([0, 0.1, 1, 3, 200], rows).astype(pick(rng, dtypes))
                for name, dtypes in NUMBERS.items()
            },
            "quality": texts(rng.choice(LABELS, rows), "utf-8"),
            "raw": texts(rng.choice(LABELS, rows), pick(rng, ["ascii", "ascii", "utf-8"])),
            "flag": rng.random(rows) < 0.5,
            "times": rng.random(lengths.sum()),
        }
        if rng.random() < 0.1:  # as pandas holds a column of text in which all is missing
            columns["quality"] = np.full(rows, np.nan)
        table.add("row", np.arange(rows))
        for name, values in columns.items():
            if rng.random() < 0.8:
                table.add(name, values, [lengths] if name == "times" else [])
        table.write_names("utf-8")
    return str(path)


def random_query(rng, depth=0):
    if depth < 2 and rng.random() < 0.5:
        left, right = random_query(rng, depth + 1), random_query(rng, depth + 1)
        return pick(rng, ["{} and {}", "{} or {}", "({}) & ({})", "({})|({})"]).format(left, right)
    test = pick(rng, pick(rng, [NUMBER_TESTS, TEXT_TESTS, BYTES_TESTS, OTHER_TESTS]))
    n, m = rng.choice(["snr", "count", "`peak time`", "`snr`"], 2)
    test = test.format(n=n, m=m, t=pick(rng, ["quality", "lab"]))
    return pick(rng, ["{}", "{}", "{}", "~({})", "not ({})"]).format(test)


def joined_by_stock(files):
    frames = {}
    for file in files:
        with NWBHDF5IO(file) as io:
            nwb = io.read()
            frame = nwb.acquisition["t"].to_dataframe()
        frame["session_start_time"] = pd.Timestamp(nwb.session_start_time).tz_convert("UTC")
        if len(frame):
            frames[file] = frame if nwb.lab is None else frame.assign(lab=nwb.lab)
    return pd.concat(frames, names=["file"]) if frames else pd.DataFrame()


def survey(files, query):
    """The query sees the variables as the globals of its caller."""
    scope = {**VARIABLES, "read_table": fastnwb.read_table, "files": files, "query": query}
    return eval("read_table(files, 'acquisition/t', columns=['row'], where=query)", scope)


def check(seed, folder):
    """Raises if a survey selects other rows. Returns how many queries pandas could answer."""
    rng, answered = np.random.default_rng(seed), 0
    files = [write_session(folder / f"{seed}-{i}.nwb", rng) for i in range(rng.integers(1, 4))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        joined = joined_by_stock(files)
        for _ in range(QUERIES_PER_SEED):
            query = random_query(rng) + pick(rng, ["", "", "  # late ones, and @more"])
            try:
                mask = joined.eval(query, local_dict=dict(VARIABLES), engine="python")
            except Exception:
                continue
            if pd.api.types.infer_dtype(mask, skipna=False) == "boolean":
                got, want = survey(files, query).index.tolist(), joined[mask].index.tolist()
                assert got == want, f"{query}: {len(got)} rows for {len(want)}"
                answered += 1
    return answered


if __name__ == "__main__":
    sys.exit(long_run(__doc__, lambda seeds: failures_of(check, seeds)[0], most_failures=10))
