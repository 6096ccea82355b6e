import pytest

from workers.conftest import Worker


@pytest.fixture
def worker(dslaunch):
    # No test may fall through to the official sites.
    dslaunch.environment["DSLAUNCH_COCO_MIRROR"] = (dslaunch.folder / "no-mirror").as_uri()
    return Worker(dslaunch, "worker_detection")
