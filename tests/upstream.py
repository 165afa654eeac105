"""Run the installed hdmf's and pynwb's tests of tables, IO and schemas with fastnwb enabled.

    python -m tests.upstream

Their source distributions come from the package index that pip uses. A test counts against
fastnwb if it passes without it. This module is also the pytest plugin that turns fastnwb on.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

SUITES = {
    "hdmf": [
        "tests/unit/common/test_*table*.py",
        "tests/unit/common/test_common_io.py",
        "tests/unit/test_io_hdf5*.py",
        "tests/unit/build_tests/test_*.py",
        "tests/unit/spec_tests/test_load_namespace.py",
    ],
    "pynwb": [
        "tests/integration/hdf5/test_*.py",
        "tests/integration/test_io.py",
        "tests/back_compat/test_*.py",
        "tests/unit/test_extension.py",
    ],
}
# The tests that would reach for a network, by a part of their names.
NEEDS_NETWORK = ("ros3", "stream", "remote", "s3", "url", "fsspec", "http")


def pytest_configure(config):
    import fastnwb

    def refuse_network(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo"):
            raise RuntimeError("a test that needs a network was not left out")

    sys.addaudithook(refuse_network)
    if os.environ["WITH_FASTNWB"] == "1":
        fastnwb.enable()
        config.counting = fastnwb.count_reads()
        config.reads = config.counting.__enter__()


def pytest_unconfigure(config):
    if hasattr(config, "reads"):
        Path("fastnwb-calls").write_text(str(config.reads.total.calls))


def download(package, folder):
    wanted = f"{package}=={version(package)}"
    options = ["--quiet", "--no-deps", "--no-binary", package, "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, wanted], check=True)
    (archive,) = Path(folder).glob(f"{package}-*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return Path(folder) / archive.name.removesuffix(".tar.gz")


def run(source, files, with_fastnwb):
    """The outcome of each test."""
    # Under a name of its own, since the other project has a package "tests" too.
    (source / "fastnwb_plugin.py").write_text(Path(__file__).read_text())
    selection = " and ".join(f"not {word}" for word in NEEDS_NETWORK)
    options = ["-q", "-p", "fastnwb_plugin", "-o", "addopts=", "--junitxml=report.xml"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-k", selection, *files],
        cwd=source,
        env={**os.environ, "WITH_FASTNWB": str(int(with_fastnwb))},
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    outcomes = {}
    for case in ElementTree.parse(source / "report.xml").iter("testcase"):
        notes = [note for note in case if note.tag in ("failure", "error", "skipped")]
        outcomes[f"{case.get('classname')}.{case.get('name')}"] = notes[0] if notes else None
    return outcomes


def check(package, folder):
    """Whether fastnwb ran, and broke no test."""
    source = download(package, folder)
    found = (file for pattern in SUITES[package] for file in sorted(source.glob(pattern)))
    files = [str(f) for f in found if not any(word in f.name for word in NEEDS_NETWORK)]
    outcomes = run(source, files, with_fastnwb=True)
    calls = int((source / "fastnwb-calls").read_text())
    failed = {name: n for name, n in outcomes.items() if n is not None and n.tag != "skipped"}
    stock = run(source, files, with_fastnwb=False) if failed else {}
    broken = [name for name in failed if stock.get(name) is None]
    for name in broken:
        print(f"FAILED {name}\n{failed[name].text}\n")
    passed = sum(note is None for note in outcomes.values())
    print(
        f"{package} {version(package)}: {passed} tests pass with fastnwb, which served {calls:,} "
        f"keys; {len(broken)} fail only with it, and {len(failed) - len(broken)} without it too"
    )
    return passed and calls and not broken


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not all([check(package, temporary) for package in SUITES]))  # noqa: C419
