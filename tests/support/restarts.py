"""Jobs whose first attempt fails when a test says so, in a venv with made-up packages."""

import json
import subprocess
import sys
import textwrap

from support.jobs import wait_until

# For the end of a script. In the first attempt it waits, and then raises. Later it shows `seen`.
ENDING = """
import json, os, time
print("running", flush=True)
if os.environ["DSLAUNCH_ATTEMPT"] == "1":
    while not os.path.exists("fail"):
        time.sleep(0.01)
    raise RuntimeError("planned")
print("seen", json.dumps(seen))
"""


class Project:
    def __init__(self, dslaunch, python=sys.executable):
        self.dslaunch = dslaunch
        self.folder = dslaunch.folder
        subprocess.run([python, "-m", "venv", "--without-pip", self.folder / "venv"], check=True)
        self.python = self.folder / "venv/bin/python"
        (self.site,) = {path.resolve() for path in self.folder.glob("venv/lib/*/site-packages")}
        self.environment = {"PATH": f"{self.python.parent}:/usr/bin:/bin"}

    def install(self, name, text=""):
        return self.dslaunch.write(self.site / name, textwrap.dedent(text))

    def write(self, name, text):
        return self.dslaunch.write(name, textwrap.dedent(text))

    def write_script(self, text, name="train.py"):
        return self.write(name, textwrap.dedent(text) + ENDING)

    def start(self, *args, env=None, ranks=1, standbys=1, **options):
        (self.folder / "fail").unlink(missing_ok=True)
        flags = ("--max-restarts", 1, "--report", "report.json", "--no-tag")
        job = self.dslaunch.start(*flags, *args, env=self.environment | (env or {}), **options)
        job.wait_for_stdout("running", ranks)
        wait_until(lambda: len(job.processes("dsl-standby")) == standbys, "the standbys are ready")
        return job

    def finish(self, job):
        """Fails the first attempt, and returns what the ranks of the second saw."""
        self.write("fail", "")
        self.result = job.wait()
        assert self.result.code == 0, self.result.stderr
        assert job.processes() == []
        self.report = self.dslaunch.read_json("report.json")
        self.warm_ranks = self.report["history"][-1]["warm_ranks"]
        lines = self.result.stdout.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("seen ")]
