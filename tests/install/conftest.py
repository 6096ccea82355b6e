import pytest

from install import trees


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """The launcher's, as users get it."""
    folder = trees.made_once(tmp_path_factory, "archive", lambda at: trees.package("launcher", at))
    (found,) = folder.glob("*.tar.gz")
    return found


@pytest.fixture(scope="session")
def unpacked(archive, tmp_path_factory):
    """That archive's tree, moved once since it was unpacked. Do not change it."""
    return trees.made_once(tmp_path_factory, "unpacked", lambda at: trees.unpack(archive, at))
