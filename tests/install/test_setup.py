"""How the scripts get a package manager on a machine that has none."""

import functools
import hashlib
import http.server
import re
import shutil
import threading

import pytest
from support.jobs import ROOT

LIBRARY = ROOT / "scripts" / "lib" / "environment.sh"
VERSION = re.search(r"micromamba_version=(\S+)", LIBRARY.read_text())[1]
TOOLS = ("curl", "dirname", "mkdir", "sha256sum", "chmod", "mv", "rm")
PROGRAM = "#!/bin/sh\n"

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@pytest.fixture
def find_installer(dslaunch):
    """Runs the scripts' search with a bare PATH, and releases that are served on loopback."""
    (dslaunch.folder / "bin").mkdir()
    for tool in TOOLS:
        (dslaunch.folder / "bin" / tool).symlink_to(shutil.which(tool))
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=dslaunch.folder)
    with http.server.HTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever).start()
        environment = {
            "PATH": str(dslaunch.folder / "bin"),
            "DSLAUNCH_CACHE": str(dslaunch.folder / "cache"),
            "DSLAUNCH_MICROMAMBA_RELEASES": f"http://127.0.0.1:{server.server_port}",
        }
        script = 'set -euo pipefail; source "$0"; find_installer; echo "$installer"'
        command = (shutil.which("bash"), "-c", script, LIBRARY)
        yield lambda: dslaunch.run(command=command, env=environment)
        server.shutdown()


def publish(dslaunch, summed):
    dslaunch.write(f"{VERSION}/micromamba-linux-64", PROGRAM)
    digest = hashlib.sha256(summed.encode()).hexdigest()
    dslaunch.write(f"{VERSION}/micromamba-linux-64.sha256", digest)


def test_micromamba_is_fetched_and_checked(dslaunch, find_installer):
    publish(dslaunch, PROGRAM)
    fetched = dslaunch.folder / "cache" / "bin" / "micromamba"
    assert find_installer().stdout == f"{fetched}\n"
    assert dslaunch.run(command=[fetched]).code == 0


def test_a_download_with_the_wrong_sum_is_not_kept(dslaunch, find_installer):
    publish(dslaunch, "something else")
    result = find_installer()
    assert result.code == 125 and "its makers publish" in result.stderr
    assert list((dslaunch.folder / "cache" / "bin").iterdir()) == []


def test_a_conda_that_is_there_is_used(dslaunch, find_installer):
    dslaunch.write("bin/conda", PROGRAM).chmod(0o755)
    assert find_installer().stdout == "conda\n"
