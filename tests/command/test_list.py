"""python -m fastnwb --list."""

import io
import shutil
import sys
from unittest import mock

import h5py
import pytest

from tests.support.command import main
from tests.support.docs import ROOT


def test_the_tree_is_that_of_the_manual(demo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo, "session.nwb")
    assert main(["--list", "session.nwb"]) == 0
    page = (ROOT / "docs/first-look.md").read_text("utf-8")
    shown = page.split("$ fastnwb --list session.nwb\n")[1].split("```")[0]
    # The type and the columns of the electrodes differ among the releases of pynwb.
    got, want = (
        [line.split() for line in text.strip().splitlines() if "electrodes  " not in line]
        for text in (capsys.readouterr().out, shown)
    )
    assert got == want


def test_other_files_are_listed_beside_bad_ones(demo, path, serve, capsys):
    url = serve(demo).url
    assert main(["--list", str(path), f"{url}?token=hunter2", "no*.nwb", str(demo.parent)]) == 2
    out, err = capsys.readouterr()
    assert [line for line in out.splitlines() if line[:1].strip()] == [url, str(demo)]
    assert ("test.nwb" in err, "no*.nwb" in err, "hunter2" in out + err) == (True, True, False)


def test_a_file_is_needed():
    with pytest.raises(SystemExit, match="2"):
        main(["--list"])


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_text_from_a_file_cannot_steer_the_terminal(demo, path, encoding):
    text = "é\x1b[2J\x9b\x07\r\n\u202e\x7f"
    with h5py.File(shutil.copy(demo, path), "r+") as file:
        group = file.create_group(f"analysis/{text}/{text}")
        group.attrs.update(neurodata_type=text, description=text * 100)
        file["units"].attrs["colnames"] = [text]
        file["acquisition/lfp/data"].attrs["unit"] = text
        group[text] = h5py.ExternalLink(text, text)
    stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
    with mock.patch.multiple(sys, stdout=stream, stderr=stream):
        assert main(["--list", str(path)]) == 0
    lines = stream.buffer.getvalue().decode(encoding).split("\n")
    assert all(line.isprintable() and len(line) < 300 for line in lines if path.name not in line)
    assert sum(r"\x1b[2J\x9b\x07\r\n\u202e\x7f" in line for line in lines) == 5
