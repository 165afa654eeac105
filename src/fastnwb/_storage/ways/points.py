"""Single elements through H5Dread, in any order."""

from fastnwb._planning.axes import Array, Points
from fastnwb._planning.planner import Plan
from fastnwb._storage.hdf5_reads import read_points
from fastnwb._storage.stored import Element, StoredDataset
from fastnwb._storage.ways import Tally

# HDF5 keeps a list node for each point, so this bounds its memory to a few megabytes.
MAX_POINTS_PER_READ = 2**16


def read(stored: StoredDataset, plan: Plan, out: Array, element: Element) -> Tally:
    (points,) = plan.axes
    assert isinstance(points, Points)
    for start in range(0, points.count, MAX_POINTS_PER_READ):
        batch = slice(start, start + MAX_POINTS_PER_READ)
        values = read_points(stored, points.source[batch, None], out.dtype, element)
        out[batch if points.targets is None else points.targets[batch]] = values
    return predict(plan, True)


def predict(plan: Plan, contiguous: bool) -> Tally:
    count = plan.axes[0].count
    return -(-count // MAX_POINTS_PER_READ), count * plan.layout.itemsize
