import pytest

from cluster.bed import Cluster
from cluster.namespaces import missing_tools, why_unavailable
from cluster.slurm import TOOLS, Slurm
from cluster.ways import Way


@pytest.fixture
def cluster(request, tmp_path, tmp_path_factory):
    """A login node and three others, unless marked, made afresh. They share tmp_path."""
    if reason := why_unavailable():
        pytest.skip(reason)
    size = request.node.get_closest_marker("nodes")
    made = Cluster(tmp_path, tmp_path_factory.mktemp("cluster"), size.args[0] if size else 3)
    yield made
    made.destroy()


@pytest.fixture
def slurm(cluster):
    if missing := missing_tools(*TOOLS):
        pytest.skip(f"the Slurm tests need {', '.join(missing)}: see environments/debian.txt")
    return Slurm(cluster)


@pytest.fixture(params=["ssh", "daemon", "srun"])
def way(request, cluster):
    if request.param == "srun":
        request.getfixturevalue("slurm")
    return Way(request.param, cluster)
