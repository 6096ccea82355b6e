"""The build refuses a dependency that points the wrong way between the launcher's parts."""

import shutil
import sys
from pathlib import Path

import pytest
from support.jobs import ROOT

CMAKE = Path(sys.executable).with_name("cmake")

# With OWN_RULES a part compiles nothing, and is checked all the same.
PROJECT = """
cmake_minimum_required(VERSION 3.28)
project(parts NONE)
include(cmake/Parts.cmake)
dslaunch_part(base OWN_RULES)
dslaunch_part(model OWN_RULES USES base)
dslaunch_part(node/keeper OWN_RULES USES model)
dslaunch_part(node OWN_RULES USES model)
dslaunch_part(coordinator OWN_RULES USES {uses})
"""


def build(dslaunch, uses="model", file="coordinator/a.h", header="launcher/base/a.h"):
    """Returns the complaint on one line, or None."""
    shutil.copytree(ROOT / "cmake", dslaunch.folder / "cmake")
    dslaunch.write("CMakeLists.txt", PROJECT.format(uses=uses))
    for part in ("base", "model", "node/keeper", "node", "coordinator"):
        dslaunch.write(f"{part}/a.h", "")
    dslaunch.write(file, f'#include "{header}"\n')
    for words in (("-B", "out", "-G", "Ninja"), ("--build", "out")):
        if (result := dslaunch.run(*words, command=[CMAKE])).code != 0:
            return " ".join((result.stdout + result.stderr).split())
    return None


def test_a_part_sees_what_the_parts_below_it_use(dslaunch):
    assert build(dslaunch) is None


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("base/a.h", "launcher/model/a.h"),
        ("coordinator/a.h", "launcher/node/a.h"),
        ("node/a.h", "launcher/node/keeper/a.h"),
        ("model/a.h", "launcher/base/../node/a.h"),
        ("model/a_test.h", "worker/base/a.h"),
    ],
)
def test_a_wrong_include_fails_the_build(dslaunch, file, header):
    assert f'launcher/{file}: #include "{header}"' in build(dslaunch, file=file, header=header)


@pytest.mark.parametrize("used", ["node", "command"])
def test_a_use_of_a_part_that_is_not_below_is_refused(dslaunch, used):
    assert f"launcher/coordinator may not use launcher/{used}" in build(dslaunch, uses=used)
