"""Differential fuzz of `read_table`'s ``where`` against pandas' query on stock's joined frame.

Each seed writes a few files whose columns differ in dtype or are absent, and tries random queries.
It then writes units with and without an index of their electrodes, and asks Python about those.

A long run: python -m tests.fuzz_queries --seconds 600
"""

import sys
import warnings

import numpy as np
import pandas as pd
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import recipe_files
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
    "is_good": lambda cell: isinstance(cell, (bytes, str)) and cell in (b"good", "good"),
    "scores": {"good": 2, b"mua": 1},
    "centred": lambda column: column - column.mean(),
}
# The same for pandas, whose frame has text for all bytes.
AS_TEXT = VARIABLES | {
    "raw_labels": ["good", "é # `x`"],
    "raw_array": ["mua", "it's"],
    "raw_series": ["good", "mua"],
    "best": "good",
    "scores": {"good": 2, "mua": 1},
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
    "raw.map(@is_good)", "raw.str.len() == 7", "raw.isna()", "raw.str.decode('utf-8') == 'mua'",
    "raw == quality", "quality == b'mua'", "raw.map(@scores) == 1", "'good' not in raw",
)  # fmt: skip
JOINED_TESTS = (
    "{n} > {n}.mean()", "{n} == {m}.max()", "{n}.rank() <= 3", "{n}.shift() < {n}", "{n} in {m}",
    "{n}.cumsum() > 200", "{n}.diff().abs() > 1", "{n}.isin({m})", "{n} not in {m}.head(2)",
    "raw.duplicated()", "{t} in raw", "row >= row.values[-1]", "@centred({n}) > 0",
    "{n}.between({m}.min(), {m}.median())", "{n}.fillna({n}.max()) > 3", "id.duplicated()",
    "row == row.groupby(file).transform('max')", "times.str.len() >= times.str.len().mean()",
    "{n}.ffill() > 1", "{n}.pipe(@centred) < 0", "{n} >= {n}.quantile(0.5)",
)  # fmt: skip
OTHER_TESTS = (
    "flag", "flag == True", "flag != True", "flag == 0", "id - 3 < 0", "id in [0, 2]",
    "file.str.endswith('1.nwb')", "times.str.len() > 1", "times.str[0] > 0.5",
    "session_start_time > '2020-01-02T00:00Z'", "session_start_time.dt.year == 2021",
)  # fmt: skip
# Each with its answer for one electrode, on which all of a unit's electrodes must agree.
ELECTRODE_TESTS = {
    "electrodes.location == 'CA1'": lambda area, id_: area == "CA1",
    "electrodes.location != 'DG'": lambda area, id_: area != "DG",
    "electrodes.location in ['CA1', 'CA3']": lambda area, id_: area in ("CA1", "CA3"),
    "~electrodes.location.isin(['DG'])": lambda area, id_: area != "DG",
    "electrodes.location.str.contains('A3', na=False)": lambda area, id_: area == "CA3",
    "electrodes.location.str.slice(0, 2) == 'CA'": lambda area, id_: area in ("CA1", "CA3"),
    "electrodes.location.str.lower() == 'dg' and id > 1": lambda area, id_: (
        area == "DG" and id_ > 1
    ),
    "electrodes.location == 'DG' or id == id.min()": lambda area, id_: area == "DG" or id_ == 0,
    "electrodes.location.isna()": lambda area, id_: area is None,
}
# Each with its answer for the list of a unit's areas.
UNIT_TESTS = {
    "electrodes.location.str[0] in ['CA1', 'CA3']": lambda areas: areas[:1] in (["CA1"], ["CA3"]),
    "electrodes.location.str[-1].str[0] == 'D'": lambda areas: areas[-1:] == ["DG"],
    "electrodes.location.str.len() == 1": lambda areas: len(areas) == 1,
    "'CA1' in electrodes.location": lambda areas: "CA1" in areas,
    "'CA' not in electrodes.location": lambda areas: True,
    "['DG', 'CA3'] in electrodes.location": lambda areas: bool({"DG", "CA3"} & set(areas)),
}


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
    """A query, and the same for pandas, which makes False of ``nan or True``."""
    if depth < 2 and rng.random() < 0.5:
        queries, for_pandas = zip(*(random_query(rng, depth + 1) for _ in "ab"), strict=True)
        form = pick(rng, ["({}) and ({})", "({}) or ({})", "({}) & ({})", "({})|({})"])
        return form.format(*queries), form.format(*(f"({q}) == True" for q in for_pandas))
    tests = pick(rng, [NUMBER_TESTS, TEXT_TESTS, BYTES_TESTS, JOINED_TESTS, OTHER_TESTS])
    n, m = rng.choice(["snr", "count", "`peak time`", "`snr`"], 2)
    test = pick(rng, tests).format(n=n, m=m, t=pick(rng, ["quality", "lab"]))
    query = pick(rng, ["{}", "{}", "{}", "~({})", "not ({})"]).format(test)
    return query, query.replace("b'mua", "'mua").replace("b'good", "'good").replace(
        ".str.decode('utf-8')", ""
    )


def joined_by_stock(files):
    frames = {}
    for file in files:
        with NWBHDF5IO(file) as io:
            nwb = io.read()
            frame = nwb.acquisition["t"].to_dataframe()
        frame["session_start_time"] = pd.Timestamp(nwb.session_start_time).tz_convert("UTC")
        if len(frame) and "raw" in frame:
            frame["raw"] = [c.decode() if isinstance(c, bytes) else c for c in frame["raw"]]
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
            query, for_pandas = random_query(rng)
            query += pick(rng, ["", "", "  # late ones, and @more"])
            try:
                mask = joined.eval(for_pandas, local_dict=dict(AS_TEXT), engine="python")
            except Exception:
                continue
            if pd.api.types.infer_dtype(mask, skipna=False) == "boolean":
                got, want = survey(files, query).index.tolist(), joined[mask].index.tolist()
                assert got == want, f"{query}: {len(got)} rows for {len(want)}"
                answered += 1
    check_units(rng, [str(folder / f"{seed}-units{i}.nwb") for i in range(rng.integers(1, 3))])
    return answered


def check_units(rng, files):
    """Raises unless queries by area give Python's answers, and refuse only where it has none."""
    areas_of = {}
    for file in files:
        counts = pick(rng, [[1], [1], [1, 2], [0, 1, 1, 3]])
        units = [rng.choice(["CA1", "CA3", "DG"], pick(rng, counts)).tolist() for _ in range(3)]
        units.insert(0, ["CA1"])
        has_index = counts != [1] or rng.random() < 0.3
        recipe_files.write_units_in(file, units, has_index, as_bytes=rng.random() < 0.3)
        areas_of |= {(file, id_): areas for id_, areas in enumerate(units)}
    answers = {
        query: {
            key: {test(area, key[1]) for area in areas or [None]} for key, areas in areas_of.items()
        }
        for query, test in ELECTRODE_TESTS.items()
    } | {
        query: {key: {test(areas)} for key, areas in areas_of.items()}
        for query, test in UNIT_TESTS.items()
    }
    for query in rng.choice(list(answers), 4, replace=False).tolist():
        want = [key for key, answer in answers[query].items() if True in answer]
        try:
            got = fastnwb.read_table(files, "units", columns=["id"], where=query).index.tolist()
        except ValueError as error:
            got = "refused" if "different answers" in str(error) else error
        assert got == ("refused" if {True, False} in answers[query].values() else want), (
            query,
            got,
        )


if __name__ == "__main__":
    sys.exit(long_run(__doc__, lambda seeds: failures_of(check, seeds)[0], most_failures=10))
