"""Runs clang-tidy on every unit that the build compiles, generated code aside.

A unit that has passed is skipped until a file of ours that it includes, its flags, the checks
or the pinned packages change.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


class Tidy:
    def __init__(self, options: argparse.Namespace) -> None:
        self.build_dir: Path = options.build_dir
        self.cache_dir: Path = options.cache_dir
        self.command = [
            str(options.clang_tidy),
            "--quiet",
            f"--config-file={ROOT}/.clang-tidy",
            f"-p={self.build_dir}",
            f"--extra-arg=--gcc-toolchain={options.prefix}",
            f"--extra-arg=--sysroot={options.prefix}/x86_64-conda-linux-gnu/sysroot",
            # GCC's -Wconversion leaves signs alone in C++, and Clang's does not.
            "--extra-arg=-Wno-sign-conversion",
            "--extra-arg=-Wno-unknown-warning-option",
        ]
        layers = ("lint", "launcher", "workers", "torch-cpu")
        self.settings = [ROOT / ".clang-tidy", *(ROOT / f"environments/{n}.txt" for n in layers)]

    def inputs(self, source: Path, folders: list[Path]) -> list[Path]:
        found = [source]
        for file in found:
            for name in included_by(file):
                candidates = (folder / name for folder in (file.parent, *folders))
                header = next((path.resolve() for path in candidates if path.is_file()), None)
                if header is not None and header not in found:
                    found.append(header)
        return found

    def fingerprint(self, source: Path, compile_command: str) -> str:
        folders = [Path(word) for word in re.findall(r"(?:-I|-isystem )(\S+)", compile_command)]
        ours = [f for f in folders if f.is_relative_to(ROOT) or f.is_relative_to(self.build_dir)]
        flags = " ".join([*self.command, compile_command])
        flags = flags.replace(str(self.build_dir), "BUILD").replace(str(ROOT), "ROOT")
        digest = hashlib.sha256(flags.encode())
        for file in (*self.settings, *self.inputs(source, ours)):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()

    def check(self, source: Path, compile_command: str) -> bool:
        passed = self.cache_dir / self.fingerprint(source, compile_command)
        if passed.exists():
            return True
        result = subprocess.run([*self.command, source], capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        passed.touch()
        return True


@functools.cache
def included_by(file: Path) -> list[str]:
    return [name.decode() for name in INCLUDE.findall(file.read_bytes())]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--clang-tidy", "--prefix", "--build-dir", "--cache-dir"):
        parser.add_argument(name, type=Path, required=True)
    tidy = Tidy(parser.parse_args())
    tidy.cache_dir.mkdir(parents=True, exist_ok=True)

    entries = json.loads((tidy.build_dir / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    generated = tidy.build_dir / "generated"
    sources = [source for source in commands if not source.is_relative_to(generated)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda source: tidy.check(source, commands[source]), sources))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
