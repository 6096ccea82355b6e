import pytest
from support.jobs import CACHE, free_port

PREFIX = CACHE / "envs" / "peers"


@pytest.fixture
def peers(dslaunch):
    """The folder of the real torchrun and deepspeed. Its Python is the one that the ranks get."""
    if not (PREFIX / "layers" / "peers-pip.txt").exists():
        pytest.skip("the real torchrun and deepspeed are not installed: run scripts/setup-peers")
    dslaunch.environment |= {
        "PATH": f"{PREFIX / 'bin'}:/usr/bin:/bin",
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return PREFIX / "bin"


@pytest.fixture
def port():
    return str(free_port())
