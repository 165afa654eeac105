"""The report of ``fastnwb --versions``: what is installed, and which techniques are on."""

import platform
import warnings
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec

import h5py
import hdmf
import pynwb

from fastnwb import __version__
from fastnwb._opening.builder_probe import BUILDERS
from fastnwb._opening.docval_cache import DOCVAL_CACHE
from fastnwb._opening.type_maps import TYPE_MAPS
from fastnwb._patching.technique import Technique, is_tested_release
from fastnwb._plugin.building import SETTERS
from fastnwb._plugin.patches import PATCHES
from fastnwb._plugin.table_patch import TablePatch
from fastnwb._plugin.zarr_patches import ZARR_PATCHES

# Those that are not installed are left out.
OTHER_PACKAGES = ("numpy", "pandas", "deflate", "fsspec", "aiohttp", "s3fs", "hdmf-zarr", "zarr")


def report() -> str:
    """Decide on every technique as a job would, and return the text to print."""
    versions = {
        "fastnwb": __version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "pynwb": pynwb.__version__,
        "hdmf": hdmf.__version__,
        "h5py": f"{h5py.__version__} with HDF5 {h5py.version.hdf5_version}",
    }
    for package in OTHER_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fastnwb's technique")  # the table says the same
        states = {t.name: "on" if t.is_on() else f"off: {t.cause}" for t in all_techniques()}
    if is_tested_release():
        basis = "fastnwb is tested with these releases of hdmf and pynwb, and does not probe them."
    else:
        basis = "fastnwb is not tested with these releases, so it has probed each technique."
    return f"{_table(versions)}\n\n{basis}\n\n{_table(states)}"


def all_techniques() -> list[Technique]:
    """Install the patches, and list the techniques that the installed packages have a use for."""
    techniques = [TYPE_MAPS, BUILDERS, DOCVAL_CACHE, *SETTERS]
    for patch_set in (PATCHES, ZARR_PATCHES) if find_spec("hdmf_zarr") else (PATCHES,):
        techniques.append(patch_set.technique)
        if patch_set.install():
            techniques += [p.technique for p in patch_set.patches if isinstance(p, TablePatch)]
    return techniques


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows.items())
