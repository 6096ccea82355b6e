from dataclasses import dataclass
from pathlib import Path

import pytest

from workers.conftest import Worker


@pytest.fixture
def worker(dslaunch):
    return Worker(dslaunch, "worker_ddp")


@pytest.fixture(scope="session")
def oracle():
    # Imported here, as it takes seconds that a run of other tests should not pay.
    from workers.ddp import oracle

    return oracle


@dataclass
class Model:
    net: object
    path: Path


@pytest.fixture(scope="session")
def model(oracle, tmp_path_factory):
    """A small torchcfm UNet with random weights, and its state_dict's file. Do not change them."""
    oracle.torch.manual_seed(0)
    path = tmp_path_factory.mktemp("model") / "from torchcfm.safetensors"
    return Model(oracle.stir(oracle.small_unet(), path), path)
