import pytest

from cluster.bed import Cluster
from cluster.namespaces import why_unavailable


@pytest.fixture
def cluster(tmp_path, tmp_path_factory):
    """A login node and three others, made afresh for each test. They share tmp_path."""
    if reason := why_unavailable():
        pytest.skip(reason)
    made = Cluster(tmp_path, tmp_path_factory.mktemp("cluster"))
    yield made
    made.destroy()
