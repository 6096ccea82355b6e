import signal

import pytest
from support.jobs import Launcher


def pytest_configure():
    # Under nohup or in a shell's background, every job would inherit these as ignored.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption(
        "--launcher-only",
        action="store_true",
        help="for a sanitizer build: leave out the tests marked full_build",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--launcher-only"):
        return
    left_out = [item for item in items if item.get_closest_marker("full_build")]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def dslaunch(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    for job in launcher.jobs:
        job.destroy()
