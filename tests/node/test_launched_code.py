"""A restart runs the code that was launched."""

import hashlib
import subprocess
import time
from pathlib import Path

import pytest
from support.jobs import wait_until
from support.restarts import Project

SCRIPT = """
    import heavy, inspect, multiprocessing, gone, helper, space.part, sys
    if __name__ != "__main__":
        sys.exit(helper.value())
    child = multiprocessing.get_context("spawn").Process()
    child.start()
    child.join()
    seen = [helper.value(), child.exitcode, gone.NAME, inspect.getsource(helper.value)]
    seen += [__file__, helper.__file__]
    """


@pytest.fixture
def project(dslaunch):
    project = Project(dslaunch)
    project.install("heavy.py")
    project.write("helper.py", "def value():\n    return 3\n")
    project.write("gone.py", "NAME = 'gone'")
    project.write("space/part.py", "")
    return project


@pytest.mark.parametrize(
    ("program", "standbys"),
    [(("train.py",), 1), (("--no-standby", "--module", "train"), 0), (("bash", "run.sh"), 0)],
    ids=["warm", "cold-module", "wrapped"],
)
def test_edited_and_deleted_files_run_as_they_were_launched(project, program, standbys):
    script = project.write_script(SCRIPT)
    project.write("run.sh", "python $PWD/train.py; exit")
    launched = hashlib.sha256(script.read_bytes()).hexdigest()
    git = ("git", "-C", project.folder, "-c", "user.name=test", "-c", "user.email=test@invalid")
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "start", "--allow-empty"], check=True)
    job = project.start(*program, standbys=standbys)
    project.write("train.py", "a syntax error")
    helper = project.write("helper.py", "def value():\n    return 44\n")
    (project.folder / "gone.py").unlink()
    (project.folder / "space").rename(project.folder / "moved")
    (seen,) = project.finish(job)
    assert seen == [3, 3, "gone", "def value():\n    return 3\n", str(script), str(helper)]
    assert project.warm_ranks == standbys
    assert f"{helper} has changed; the job runs it as it was launched" in project.result.stderr
    code = project.report["code"]
    assert code["directory"] == str(project.folder)
    assert code["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert {"path": str(script), "sha256": launched, "edited": True} in code["files"]
    # No bytecode of the old text passes for the new.
    later = [project.python, "-c", "import helper; print(helper.value())"]
    assert subprocess.check_output(later, cwd=project.folder) == b"44\n"


def test_a_traceback_shows_the_launched_lines_and_no_frame_of_ours(project):
    project.write_script("import heavy\nseen = 0").write_text(
        (project.folder / "train.py").read_text() + "raise ValueError('the launched line')\n"
    )
    job = project.start("train.py")
    project.write("train.py", "# edited\n" * 20)
    project.write("fail", "")
    result = job.wait()
    assert result.code == 1
    traceback = project.dslaunch.read_json("report.json")["cause"]["last_lines"][-4:]
    assert traceback[0].startswith("Traceback")
    assert traceback[2].strip() == "raise ValueError('the launched line')"


def test_restart_edited_runs_the_edit_and_from_a_cold_start(project):
    project.install("drawing.py", "import random\nDRAWN = random.random()")
    project.write_script("import random, drawing\nseen = 'launched'")
    job = project.start("--restart-edited", "train.py")
    edit = "import random\nrandom.seed(1)\nimport drawing\n"
    project.write_script(edit + "seen = drawing.DRAWN == random.Random(1).random()")
    assert project.finish(job) == [True]
    assert "train.py has changed" in project.result.stderr


def test_a_module_that_the_job_writes_is_not_kept(project):
    project.write_script(
        """
        import os, sys, time
        sys.dont_write_bytecode = True
        time.sleep(0.02)  # Files are stamped by a coarse clock.
        with open("made.py", "w") as file:
            file.write("ATTEMPT = " + os.environ["DSLAUNCH_ATTEMPT"])
        from made import ATTEMPT as seen
        """
    )
    assert project.finish(project.start("train.py", standbys=0)) == [2]


def test_a_reload_gets_the_new_text_and_an_edit_without_a_copy_is_named(project):
    project.write_script(
        """
        import helper, importlib, os, sys
        sys.dont_write_bytecode = True
        if os.environ["DSLAUNCH_ATTEMPT"] == "2":
            with open("helper.py", "w") as file:
                file.write("def value(): return 55")
            import gone
            seen = [helper.value(), importlib.reload(helper).value(), gone.NAME]
        """
    )
    job = project.start("train.py", standbys=0)
    late = project.write("gone.py", "NAME = 'edited'")
    wait_until(lambda: time.time() > late.stat().st_ctime + 0.05, "the edit is in the past")
    assert project.finish(job) == [[3, 55, "edited"]]
    assert f"{late} is newer than the launch" in project.result.stderr


def test_the_copies_are_private_and_end_with_the_job(project):
    script = project.write_script("import os\nprint(os.environ['DSLAUNCH_SOCKET'])\nseen = 0")
    job = project.start("--no-takeover", "train.py", standbys=0)
    folder = Path(job.stdout.splitlines()[0]).parent
    (copy,) = folder.rglob("train.py")
    assert (copy.read_text(), folder.stat().st_mode & 0o077) == (script.read_text(), 0)
    job.process.kill()
    wait_until(lambda: not folder.exists(), "the copies are gone")


def test_a_job_that_changes_its_own_module_runs_the_change_in_each_attempt(project):
    project.write("show.py", "import helper\nprint('seen', helper.value())")
    project.write("stage2.py", "def value(): return 22")
    project.write_script("seen = 0")
    project.write(
        "run.sh",
        "python show.py; sleep 0.02; cp stage2.py helper.py; python show.py; python train.py",
    )
    assert project.finish(project.start("bash", "run.sh", standbys=0)) == [3, 22, 3, 22, 0]


@pytest.mark.parametrize(
    ("program", "edited"),
    [
        (("bash", "python_run.sh"), "python_run.sh"),
        (("./python_run.sh",), "python_run.sh"),
        (("env", "-u", "LD_PRELOAD", "python", "train.py"), "train.py"),
    ],
    ids=["argument", "named-like-python", "without-the-hook"],
)
def test_an_edited_file_that_has_no_copy_is_refused_by_name(project, program, edited):
    project.write_script("import heavy\nseen = 0")
    project.write("python_run.sh", "#!/bin/sh\nexec python train.py").chmod(0o755)
    job = project.start(*program, standbys=0)
    path = project.write(edited, "print('edited')")
    project.write("fail", "")
    result = job.wait()
    assert result.code == 125
    assert f"{path} has changed since the launch" in result.stderr
    assert "edited" not in result.stdout
