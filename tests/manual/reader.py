"""Types a block's commands, as a reader would, in a folder that looks like the checkout.

Nothing runs unless a rule here says so, and a job runs only if its own dry run places it on this
machine. So no host name in the manual is ever looked up or dialled. A block fails unless at least
one of its commands was run, or had its flags checked.
"""

import json
import os
import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from support.jobs import BUILD, DSLAUNCH, ROOT

from manual import shell
from manual.output import assert_shows

WORKSPACE = Path(__file__).parent / "workspace"
CHECKOUT = ("bench", "examples", "hostfiles", "launcher", "python", "scripts", "tests")
WORKERS = [f"worker_{main.parent.name}" for main in ROOT.glob("worker/*/main.cc")]
ABOUT_A_JOB = ("status", "logs", "stacks", "wait", "stop", "top", "report", "rerun")
REHEARSAL = ("--launcher", "local")
HARMLESS_TOOLS = ("cc", "jq", "echo")
OWN_SCRIPTS = [f"./{script.name}" for script in WORKSPACE.glob("*.sh")]

# A parser that objects to this flag alone has accepted the rest, and stops short of any work.
SENTINEL = "--end-of-example"

# These would change the machine, or need files that are not here, so only their parsers are run.
PARSED_TOOLS = ("tar", "sha256sum", "ln", "cp", "mkdir", "install")
PARSED_MODULES = ("pip", "mlperf_logging.compliance_checker")

NOT_RUN = {
    "it needs Slurm; tests/cluster runs such commands under a real one": "salloc sbatch srun",
    "it needs another machine": "ssh scp",
    "it downloads": "curl wget git apt-get micromamba",
    "it needs a package, which tests/install makes": "man source .",
    "it changes the machine": "sudo",
    "it needs Docker": "docker",
}
EXCUSED = {program for programs in NOT_RUN.values() for program in programs.split()}


def with_sentinel(args):
    """Ahead of the flags, where none can take it for a value."""
    first = next((i for i, word in enumerate(args) if word.startswith("-")), len(args))
    return [*args[:first], SENTINEL, *args[first:]]


class Reader:
    def __init__(self, dslaunch):
        self._dslaunch = dslaunch
        self._folder = dslaunch.folder
        shutil.copytree(WORKSPACE, self._folder, dirs_exist_ok=True)
        for name in CHECKOUT:
            (self._folder / name).symlink_to(ROOT / name)
        (self._folder / "build").symlink_to(BUILD)
        installed = self._folder / "home/.local/share/dslaunch"
        installed.parent.mkdir(parents=True)
        installed.symlink_to(ROOT)
        dslaunch.environment["CUDA_VISIBLE_DEVICES"] = ""
        self._variables = dslaunch.environment | {"PWD": str(self._folder)}
        self._may_run = True
        self._is_excused = False
        self._has_checked = False
        self._has_run_a_job = False
        self._names = []

    def follow(self, block):
        self._is_excused = block.excuse is not None
        self._may_run = not self._is_excused
        split = shell.transcript if block.language == "console" else shell.script
        for line, shown in split(block.text):
            results = self._type(line, is_shown=bool(shown))
            if shown and not self._is_excused:
                assert results, f"`{line}` cannot run here: add <!-- not run: REASON -->"
                assert_shows(shown, "".join(each.stdout + each.stderr for each in results))
        assert self._has_checked, (
            f"nothing in {block.place} is run or checked: join it to the block whose command "
            f"follows it, or add a check to {__file__}"
        )

    def _type(self, line, is_shown=False):
        """Returns the results of those commands that really ran."""

        def output_of(inner):
            return "".join(each.stdout for each in self._type(inner)) or "UNKNOWN"

        results = []
        for command in shell.parse(line, self._variables, output_of):
            if not command.words:
                self._variables |= command.variables
            elif result := self._dispatch(command.words, command.variables, is_shown):
                may_fail = is_shown or command.separator == "||"
                assert result.code == 0 or may_fail, f"`{line}` failed:\n{result.stderr}"
                results.append(result)
        return results

    def _dispatch(self, words, variables, is_shown):
        program, *args = words
        if program in ("python", "python3") and args[0] != "-c":
            program, *args = args[1:] if args[0] == "-m" else args
        if Path(program).name == "dslaunch" or program == "scripts/run":
            return self._launcher(args, variables, is_shown)
        if self._may_run and program in (*HARMLESS_TOOLS, *OWN_SCRIPTS):
            if program in HARMLESS_TOOLS and not shutil.which(program):
                pytest.skip(f"needs {program}")
            return self._run(program, args, variables)

        if Path(program).name in WORKERS:
            self._check_worker(Path(program).name, args)
        elif program == "bench/run":
            self._check_script(ROOT / f"bench/{args[0]}.py", args[1:])
        elif program.startswith(("scripts/", "bench/", ".ci/")):
            self._check_script(ROOT / program, args)
        elif Path(program).name == "cmake":
            self._check_cmake(args)
        elif program in PARSED_TOOLS:
            self._check_flags([program], args)
        elif program in PARSED_MODULES:
            self._check_flags([sys.executable, "-m", program], args)
        elif program == "mlcube":
            self._check_mlcube(args)
        elif program == "sbatch":
            self._check_batch_script(args)
        elif program in ("salloc", "srun", "ssh", "sudo") and "dslaunch" in args:
            self._may_run = False
            self._launcher(args[args.index("dslaunch") + 1 :], variables, is_shown=False)
        elif program not in (*EXCUSED, "cd", "export", "python3"):
            assert self._is_excused, (
                f"no rule for `{program}`: add one to {__file__}, or <!-- not run: REASON -->"
            )
        self._may_run = False  # What follows may need its effects.
        return None

    def _launcher(self, args, variables, is_shown):
        verb = args[0]
        names_a_job = any(re.fullmatch(r"\d{8}-\d{6}-\w{6}", word) for word in args)
        names_a_job |= self._has_run_a_job and any(word in ("last", *self._names) for word in args)
        if verb == "daemon" or (verb in ABOUT_A_JOB and not names_a_job):
            self._succeed(DSLAUNCH, [*args, "--help"])
            return None
        if verb in (*ABOUT_A_JOB, "ps", "keygen", "--version", "--help") or "--dry-run" in args:
            return self._run(DSLAUNCH, args, variables)

        subcommand, args = (args[:1], args[1:]) if verb == "check" else ([], args)
        job = [*args, "true"] if subcommand else args
        if is_shown and (refusal := self._run(DSLAUNCH, ["--dry-run", *job])).code != 0:
            return refusal
        where = self._dry_run(job)
        if where.endswith("over ssh"):
            args = [*REHEARSAL, *args]
            where = self._dry_run([*REHEARSAL, *job])
        worker = next((word for word in args if Path(word).name in WORKERS), None)
        if worker and not (is_shown and self._may_run):
            self._check_worker(Path(worker).name, args[args.index(worker) + 1 :])
        elif "--webhook" in args or "--metrics" in args:
            return None  # Its address is not ours, and its port may be taken.
        elif self._may_run and where in ("this machine", "rehearsed on this machine"):
            assert not any("download" in word for word in args), "a download must not run here"
            self._has_run_a_job = True
            self._names += [name for flag, name in pairwise(args) if flag == "--name"]
            return self._run(DSLAUNCH, [*subcommand, *args], variables)
        return None

    def _dry_run(self, args):
        """Returns where the job would run."""
        plan = self._succeed(DSLAUNCH, ["--dry-run", *args]).stdout
        return re.match(r"Dry run: .* nodes?, (.*)\. Nothing was started", plan)[1]

    def _check_worker(self, name, args):
        said = self._run(BUILD / "bin" / name, with_sentinel(args)).stderr
        assert re.search(rf"not expected: {SENTINEL};", said), said

    def _check_script(self, path, args):
        """These build, benchmark or convert, which takes minutes."""
        assert path.is_file(), f"there is no {path}"
        self._has_checked = True
        source = path.read_text()
        if "parse_args(" in source:
            said = self._run(sys.executable, [path, *with_sentinel(args)]).stderr
            assert said.endswith(f"unrecognized arguments: {SENTINEL}\n"), said
        else:
            assert path.suffix == ".py" or os.access(path, os.X_OK), f"{path} is not executable"
            for flag in (word for word in args if word.startswith("--")):
                assert re.search(rf"{flag.partition('=')[0]}(?![\w-])", source), f"{path}: {flag}"

    def _check_cmake(self, args):
        """A build takes minutes, so only the names of options and presets are checked."""
        presets = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
        if "--preset" in args:
            assert args[args.index("--preset") + 1] in [preset["name"] for preset in presets]
            self._has_checked = True
        files = [ROOT / "CMakeLists.txt", ROOT / "examples/CMakeLists.txt", *ROOT.glob("cmake/*.*")]
        sources = "".join(file.read_text() for file in files)
        for option in re.findall(r"-D((?:DSLAUNCH|WITH)_\w+)", " ".join(args)):
            assert re.search(rf"\b{option}\b", sources), f"CMake has no option {option}"
            self._has_checked = True

    def _check_flags(self, command, args):
        """Each of these parsers names the first flag that it does not know, or all of them."""
        assert "--" not in args, "no flag could stop this command"
        program, *words = *command, *args, SENTINEL, SENTINEL  # One may be taken for a value.
        said = self._run(program, words, {"LC_ALL": "C", "PIP_NO_INDEX": "1"}).stderr
        assert re.search(rf"(option|arguments):? '?{SENTINEL}", said), said

    def _check_mlcube(self, args):
        """It needs Docker, so only the names of its tasks are checked."""
        cube = (ROOT / "examples/mlcube/mlcube.yaml").read_text().partition("\ntasks:")[2]
        for tasks in re.findall(r"--task[= ](\S+)", " ".join(args)):
            for task in tasks.split(","):
                assert f"\n  {task}:\n" in cube, f"the cube has no task {task}"
            self._has_checked = True

    def _check_batch_script(self, args):
        """The launcher's line in the script gets a dry run, with the script's arguments."""
        script = next((word for word in args if word.endswith(".sbatch")), None)
        if script and (self._folder / script).is_file():
            line = re.search(r"^(?:exec )?dslaunch (.*)", (self._folder / script).read_text(), re.M)
            given = shlex.join(args[args.index(script) + 1 :])
            self._dry_run(shlex.split(line[1].replace('"$@"', given)))

    def _run(self, program, args, variables=None):
        self._has_checked |= program != "echo"
        return self._dslaunch.start(*args, command=[program], env=variables).wait()

    def _succeed(self, program, args):
        result = self._run(program, args)
        assert result.code == 0, result.stderr
        return result
