"""What scripts/test says of tests that did not run, from the reports of the real test runners."""

import sys
from pathlib import Path

import pytest
from support.jobs import ROOT

TOOLS = Path(sys.executable).parent

UNIT_TESTS = """
#include <gtest/gtest.h>
TEST(Suite, Runs) {}
TEST(Suite, LacksAGpu) { GTEST_SKIP() << "no GPU"; }
TEST(Suite, LacksATool) { GTEST_SKIP() << "needs a tool"; }
TEST(Suite, SaysNothing) { GTEST_SKIP(); }
TEST(Suite, DISABLED_IsOff) {}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.28)
project(skips CXX)
enable_testing()
find_package(GTest CONFIG REQUIRED)
include(GoogleTest)
add_executable(skips skips.cc)
target_link_libraries(skips GTest::gtest_main)
gtest_discover_tests(skips)
"""


def summarize(dslaunch, *args):
    """Returns the status, and the output's lines."""
    result = dslaunch.run(*args, command=(sys.executable, ROOT / "scripts/lib/summarize.py"))
    return result.code, (result.stdout + result.stderr).splitlines()


def run_pytest(dslaunch, **modules):
    """Returns the flags that name its report."""
    for name, text in modules.items():
        dslaunch.write(f"test_{name}.py", f"import pytest\n{text}\n")
    flags = ("--numprocesses", 1, "--junit-xml", "report.xml", "--config-file", "/dev/null")
    result = dslaunch.run(*flags, "--rootdir", ".", ".", command=(sys.executable, "-m", "pytest"))
    assert result.code == 0, result.stdout
    return "--pytest", "report.xml"


def test_a_strict_run_accepts_only_the_listed_reasons(dslaunch):
    report = run_pytest(
        dslaunch,
        runs="def test_it(): pass",
        gpu="@pytest.mark.parametrize('_', 'ab')\ndef test_it(_): pytest.skip('no GPU')",
        data="pytest.skip('no data folder /x', allow_module_level=True)",
    )
    code, lines = summarize(dslaunch, "--strict", *report)
    assert code == 0
    assert lines[-1] == "Did not run: 2 Python tests (no GPU); 1 Python test (no data folder /x)."


def test_every_other_way_to_skip_fails_a_strict_run(dslaunch):
    ways = {
        "call": "def test_it(): pytest.skip('needs sshd')",
        "mark": "@pytest.mark.skipif(True, reason='needs root, though no GPU')\ndef test_it(): 0",
        "silent": "def test_it(): pytest.skip()",
        "module": "pytest.skip('needs nft', allow_module_level=True)",
        "imported": "pytest.importorskip('absent')",
        "empty": "@pytest.mark.parametrize('_', [])\ndef test_it(_): pass",
        "xfail": "@pytest.mark.xfail(reason='no GPU')\ndef test_it(): assert False",
    }
    report = run_pytest(dslaunch, **ways)

    code, lines = summarize(dslaunch, "--strict", *report)
    assert code == 1
    named = {line.split()[0].strip(":").split(".")[0] for line in lines if line[:7] == "  test_"}
    assert named == {f"test_{way}" for way in ways}

    code, lines = summarize(dslaunch, *report)
    assert code == 0
    assert "1 Python test (needs nft)" in lines[-1] and lines[-1].count("Python test") == len(ways)


def test_googletests_skips_count_alike(dslaunch):
    dslaunch.write("skips.cc", UNIT_TESTS)
    dslaunch.write("CMakeLists.txt", PROJECT)
    toolchain = ("--toolchain", ROOT / "cmake/CondaToolchain.cmake")
    for words in (("-B", "out", "-G", "Ninja", *toolchain), ("--build", "out")):
        env = {"DSLAUNCH_PREFIX": sys.prefix}
        result = dslaunch.run(*words, command=[TOOLS / "cmake"], env=env)
        assert result.code == 0, result.stdout + result.stderr

    def strictly(pattern):
        flags = ("--test-dir", "out", "-R", pattern, "--output-junit", "report.xml")
        assert dslaunch.run(*flags, command=[TOOLS / "ctest"]).code == 0
        code, lines = summarize(dslaunch, "--strict", "--ctest", "out/report.xml")
        return code, lines[-1]

    assert strictly("Runs") == (0, "Every test ran.")
    assert strictly("Runs|Gpu") == (0, "Did not run: 1 C++ test (no GPU).")
    assert strictly("Runs|Tool") == (1, "Did not run: 1 C++ test (needs a tool).")
    assert strictly("Runs|Nothing")[0] == strictly("Runs|Off")[0] == 1


@pytest.mark.parametrize("flag", ["--ctest", "--pytest"])
def test_a_runner_that_left_no_report_is_not_a_pass(dslaunch, flag):
    code, lines = summarize(dslaunch, flag, "absent.xml")
    assert code == 1 and lines[-1].startswith("Did not run: an unknown number")
