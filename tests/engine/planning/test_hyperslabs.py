"""Hyperslabs, tiles and covers, tested without any file."""

from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import planning
from tests.support.planning import strides_and_runs

index_sets = st.builds(
    lambda loose, step, count: sorted(loose | set(range(0, step * count, step))),
    st.sets(st.integers(0, 300), min_size=1, max_size=60),
    st.integers(1, 5),
    st.integers(0, 80),
)


def test_irregular_indices_become_runs():
    assert strides_and_runs([1, 2, 3, 7, 10, 11]) == ([], [(1, 3), (7, 1), (10, 2)])


def test_every_other_index_is_one_stride():
    assert strides_and_runs(range(0, 1000, 2)) == ([(0, 500, 2)], [])


def test_a_stray_index_adds_one_run_to_a_stride():
    assert strides_and_runs(sorted([*range(0, 1000, 2), 3])) == ([(0, 500, 2)], [(3, 1)])


def test_two_strides_take_two_passes():
    indices = [*range(0, 600, 3), *range(1000, 1700, 7)]
    assert strides_and_runs(indices) == ([(0, 200, 3), (1000, 100, 7)], [])


def test_random_points_fall_back_to_runs_after_one_pass():
    indices = np.sort(np.random.default_rng(0).choice(10**6, 5000, replace=False))
    with planning.stride_searches() as spy:
        strides, runs = strides_and_runs(indices)
    assert (spy.call_count, strides) == (1, [])
    assert len(runs) == np.count_nonzero(np.diff(indices) > 1) + 1


def test_no_stride_is_searched_for_among_runs():
    indices = (np.arange(0, 1000, 10)[:, None] + [0, 1]).ravel()
    with planning.stride_searches() as spy:
        assert len(strides_and_runs(indices)[1]) == 100
    spy.assert_not_called()


@given(index_sets)
def test_hyperslabs_hold_each_index_once(indices):
    strides, runs = strides_and_runs(indices)
    found = [start + i * step for start, count, step in strides for i in range(count)]
    found += [start + i for start, length in runs for i in range(length)]
    assert sorted(found) == indices


@given(st.lists(index_sets, min_size=1, max_size=2), st.sampled_from([1, 2, 7, 64]))
def test_groups_are_bounded_and_fill_the_result_once(axes, limit):
    filled = np.zeros([len(indices) for indices in axes], int)
    for groups in planning.grouped_reads(axes, limit):
        assert prod(len(group.hyperslabs) for group in groups) <= limit
        for group, indices in zip(groups, axes, strict=True):
            selected = [s + i * step for s, count, step in group.hyperslabs for i in range(count)]
            assert sorted(selected) == indices[group.position : group.position + group.size]
        filled[tuple(slice(g.position, g.position + g.size) for g in groups)] += 1
    assert (filled == 1).all()


def test_groups_are_cut_along_the_axis_with_the_most_hyperslabs():
    many = (np.arange(0, 20_000, 10)[:, None] + [0, 1]).ravel()
    reads = planning.grouped_reads([[0, 1, 5, 6], many], 64)
    assert len(reads) == -(-2 * 2000 // 64)
    assert all(first.size == 4 for first, _ in reads)


runs = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), min_size=1, max_size=12)


@given(runs, st.integers(1, 20), st.booleans())
def test_tiles_put_every_index_at_its_position(pairs, cell, as_runs):
    starts, lengths = np.array(pairs, np.int64).T
    found = planning.gathered_by_tiles(starts, lengths, cell, as_runs)
    assert found.tolist() == [start + i for start, length in pairs for i in range(length)]


@pytest.mark.parametrize(
    ("rows", "limit"), [*product([[0, 1, 5], [2, 9], [3]], [0, 3, 4, 8, 30, 99])]
)
def test_a_cover_bridges_no_gap_over_the_limit(rows, limit):
    shape, columns = (10, 6), [1, 4]
    read = planning.covered([rows, columns], shape, limit)
    assert read[np.ix_(rows, columns)].all()
    read[np.ix_(rows, columns)] = False
    assert "1" * (limit + 1) not in "".join(map(str, read.ravel().astype(int)))
