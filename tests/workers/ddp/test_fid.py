"""`fid`, with a small feature network, against SciPy."""

import hashlib
import json

import numpy as np
import pytest

from workers import cifar
from workers.mirror import Mirror

pytestmark = [
    # The standard network exists only as TorchScript.
    pytest.mark.filterwarnings("ignore:`torch.jit.*deprecated"),
    pytest.mark.xdist_group("fid"),
]

FEATURES = 6
IMAGES = 9


@pytest.fixture(scope="module")
def network(oracle, tmp_path_factory):
    oracle.torch.manual_seed(2)
    path = tmp_path_factory.mktemp("features") / "network.pt"
    oracle.torch.jit.script(oracle.FeatureNetwork(FEATURES)).save(path)
    return path


@pytest.fixture(scope="module")
def measure(oracle, network):
    net = oracle.torch.jit.load(network)

    def mean_and_covariance(pixels):
        parts = oracle.torch.as_tensor(pixels).split(1000)
        rows = np.concatenate([net(part.float(), True).detach().double() for part in parts])
        return rows.mean(0), np.cov(rows, rowvar=False)

    return mean_and_covariance


@pytest.fixture(scope="module")
def generated(oracle, model, measure):
    return measure(oracle.euler_pixels(model.net, IMAGES, steps=1))


@pytest.fixture
def fid(model):
    return (
        *("fid", "--weights", model.path, "--num_gen", IMAGES, "--output-dir", "out"),
        *("--integration_method", "euler", "--integration_steps", 1),
    )


@pytest.fixture
def statistics(tmp_path):
    rows = np.random.default_rng(0).normal(1, 0.2, (30, FEATURES))
    mu, sigma = rows.mean(0), np.cov(rows, rowvar=False)
    np.savez_compressed(tmp_path / "real.npz", sigma=np.asfortranarray(sigma), mu=mu.astype("f"))
    return mu, sigma


def assert_distance(tmp_path, one, other):
    from scipy.linalg import sqrtm

    (mean_1, sigma_1), (mean_2, sigma_2) = one, other
    spread = np.trace(sigma_1 + sigma_2 - 2 * sqrtm(sigma_1 @ sigma_2).real)
    result = json.loads((tmp_path / "out/fid.json").read_text())
    assert result["frechet_distance"] == pytest.approx(
        np.sum((mean_1 - mean_2) ** 2) + spread, 1e-4
    )
    assert (result["schema"], result["is_fid"], result["images"]) == (1, False, IMAGES)


def test_against_the_data(worker, fid, network, batches, measure, generated, tmp_path):
    result = worker.succeed(
        *fid, "--feature-network", network, "--data", batches, "--batch_size_fid", 333, ranks=2
    )
    pixels = cifar.read_records(batches, cifar.TRAIN_FILES)[:, 1:].reshape(-1, 3, 32, 32)
    assert_distance(tmp_path, measure(pixels), generated)
    assert result.stdout.count("Frechet distance: ") == 1
    assert "This is not FID" in result.stdout
    assert "] FID" not in result.stdout


def test_a_network_is_downloaded_once_checked_and_cached(
    worker, fid, network, statistics, generated, tmp_path
):
    fid += ("--statistics", "real.npz", "--batch_size_fid", 4)
    own = ("--feature-sha256", hashlib.sha256(network.read_bytes()).hexdigest())
    with Mirror(network.read_bytes()) as mirror:
        fid += ("--feature-url", f"{mirror.url}/{cifar.ARCHIVE}")
        assert "add --download" in worker.fail(*fid, *own, code=2)
        assert mirror.offsets == []

        # Nothing but the standard network's bytes can pass for it.
        assert "f58cb9b6ec323ed6" in worker.fail(*fid, "--download")
        assert not list(worker.cache.glob("*.pt*"))

        worker.succeed(*fid, *own, "--download", ranks=2)
        assert_distance(tmp_path, statistics, generated)
        assert mirror.offsets == [0, 0]
    worker.succeed(*fid, *own)
    assert_distance(tmp_path, statistics, generated)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"mu": np.zeros(2048)}, "has the shape [2048], but the feature network needs [6]"),
        ({"mu": np.zeros(6), "cov": np.eye(6)}, 'no array called sigma; it has ["mu", "cov"]'),
        ({"mu": np.zeros(6), "sigma": np.tri(6)}, "sigma in real.npz is not symmetric"),
    ],
)
def test_wrong_statistics_are_refused_before_generating(
    worker, fid, network, tmp_path, arrays, words
):
    np.savez(tmp_path / "real.npz", **arrays)
    result = worker.run(*fid, "--feature-network", network, "--statistics", "real.npz")
    assert (result.code, "Generating" in result.stdout) == (1, False)
    assert words in result.stderr


def test_a_file_that_is_not_torchscript_is_refused(worker, fid, model):
    assert "is not a network from torch.jit.save" in worker.fail(
        *fid, "--feature-network", model.path
    )
