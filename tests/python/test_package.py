"""The package as users meet it: in every Python, in a notebook, and without cloudpickle."""

import os
import sys
from pathlib import Path

import cloudpickle
import dslaunch
import pytest
from manual.pages import blocks_of
from support.jobs import CACHE, DEADLINE, ROOT

SCRIPT = """
import dataclasses, enum, os, dslaunch

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Result:
    rank: str
    mode: Mode

class Diverged(ArithmeticError):
    pass

def work(mode):
    if mode is None:
        raise Diverged("at once")
    return Result(os.environ["RANK"], mode)

assert dslaunch.run(work, (Mode.FAST,), nproc=2) == [Result(rank, Mode.FAST) for rank in "01"]
try:
    dslaunch.run(work, (None,))
except Diverged as error:
    print(error, error.__cause__.report.started_at.tzinfo)
job = dslaunch.launch("echo", ["hello"])
print(job.wait().state, *job.logs(rank=0))
"""


@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(9, 15)])
def test_it_works_in_every_python(launcher, version):
    prefix = CACHE / "envs" / f"python-{version}"
    if not (prefix / "complete").exists():
        pytest.skip("needs every Python of environments/pythons.txt: run scripts/setup-pythons")
    (launcher.folder / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    script = launcher.write("script.py", SCRIPT)
    variables = {"PYTHONWARNINGS": "error"}

    result = launcher.start(script, command=[prefix / "bin" / "python"], env=variables).wait()

    assert result.stdout == "at once UTC\nsucceeded [rank 0] hello\n", result.stderr
    assert "Warning" not in result.stderr


def test_importing_it_loads_only_what_a_rank_needs_and_only_run_needs_cloudpickle(launcher):
    code = """
import sys, dslaunch
print(sorted({"cloudpickle", "dataclasses", "json", "subprocess"} & sys.modules.keys()))
from dslaunch import *
print(launch("true").wait().state)
run(print)
"""
    result = launcher.start("-S", "-c", code, command=[sys.executable]).wait()

    assert result.stdout == "[]\nsucceeded\n"
    assert result.stderr.endswith("dslaunch.run needs cloudpickle: pip install cloudpickle\n")


def test_every_public_name_exists_and_is_in_the_manual():
    page = (ROOT / "docs/python.md").read_text()
    for name in dir(dslaunch):
        assert getattr(dslaunch, name).__doc__ and name in page, name
    assert not hasattr(dslaunch, "start")


def test_the_manuals_examples_run(launcher):
    launcher.write("train.py", "print('step 1')")
    blocks = [block.text for block in blocks_of(ROOT / "docs/python.md")]
    script = launcher.write("page.py", "\n".join(blocks))

    result = launcher.start(script, command=[sys.executable]).wait()

    assert result.code == 0, result.stderr
    assert "[0, 10]\n" in result.stdout and "rank 1 failed" in result.stdout
    assert "[rank 0] step 1\n" in result.stdout


class Notebook:
    def __init__(self, manager):
        self.manager = manager
        self.client = manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(DEADLINE)

    def run(self, cell, on_output=lambda text: None):
        """Returns the reply, and all that the cell showed."""
        shown = []

        def collect(message):
            if message["msg_type"] == "stream":
                shown.append(message["content"]["text"])
                on_output("".join(shown))

        reply = self.client.execute_interactive(
            cell, output_hook=collect, timeout=DEADLINE, stop_on_error=False
        )
        return reply["content"], "".join(shown)


@pytest.fixture
def notebook(processes, tmp_path_factory):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path_factory.mktemp("k") / "ipc"))
    manager.start_kernel()
    made = Notebook(manager)
    yield made
    made.client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.full_build
def test_a_notebook_sees_live_output_values_tracebacks_and_can_interrupt(
    launcher, notebook, processes
):
    notebook.run(
        """
import dslaunch, os, time
SCALE = 2
class Model:
    def scaled(self, x):
        return SCALE / x
def work(x):
    print("waiting")
    while not os.path.exists("seen"):
        time.sleep(0.01)
    return Model(), Model().scaled(x)
"""
    )

    def release(shown):
        if "[rank 0] waiting" in shown and "[rank 1] waiting" in shown:
            launcher.write("seen", "")

    cell = "(model, half), _ = dslaunch.run(work, (4,), nproc=2)\nSCALE = 3\n"
    _, shown = notebook.run(cell + "print(half, type(model) is Model, model.scaled(1))", release)
    assert "0.5 True 3.0\n" in shown

    reply, _ = notebook.run("dslaunch.run(work, (0,))")
    assert reply["ename"] == "ZeroDivisionError"
    assert "return SCALE / x" in "".join(reply["traceback"])

    def interrupt(shown):
        if shown == "[rank 0] waiting\n":
            notebook.manager.interrupt_kernel()

    os.remove("seen")
    reply, _ = notebook.run("dslaunch.run(work, (1,))", interrupt)
    assert reply["ename"] == "KeyboardInterrupt"
    assert processes() == [notebook.manager.provisioner.pid]
