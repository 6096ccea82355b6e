import pytest
from support.jobs import Launcher


@pytest.fixture
def dslaunch(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    for job in launcher.jobs:
        job.destroy()
