import pytest

from tests.support.surveys import write_session


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dandiset") / "sets [1]"
    folder.mkdir()
    return [write_session(folder / f"sub-{i}" / f"ses{i}.nwb", i) for i in range(4)]
