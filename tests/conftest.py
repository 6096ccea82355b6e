import signal

import pytest
from support.jobs import Launcher

COMPUTING = ("tests/workers/", "tests/peers/")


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


def computes(item):
    """Whether a test keeps the cores busy. The others mostly wait."""
    return bool(item.get_closest_marker("full_build")) or item.nodeid.startswith(COMPUTING)


def interleaved(items):
    """Mixes the two kinds, so that the cores neither idle nor are fought over. The last fifth only
    waits, as those tests are short."""
    places = {}
    for kind, span in ((True, 0.8), (False, 1)):
        alike = [item for item in items if computes(item) == kind]
        places |= {item: span * index / len(alike) for index, item in enumerate(alike)}
    return sorted(items, key=places.get)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--launcher-only"):
        left_out = [item for item in items if item.get_closest_marker("full_build")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    if hasattr(config, "workerinput"):  # One of xdist's.
        items[:] = interleaved(items)


@pytest.fixture
def dslaunch(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    for job in launcher.jobs:
        job.destroy()
