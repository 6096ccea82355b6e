"""Reads the JUnit reports of a test run. Prints its slowest tests, then what did not run."""

import argparse
import ast
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# A reason that starts with one of these is the only kind that a strict run accepts.
EXCUSES = ("no GPU", "no data folder")
SLOWEST = 15


@dataclass(frozen=True)
class Case:
    language: str
    name: str
    seconds: float = 0
    why_not_run: str | None = None


def reason_of_ctest(case: ElementTree.Element) -> str | None:
    if case.get("status") in ("run", "fail"):
        return None
    said = re.search(r": Skipped\n(.+)", case.findtext("system-out", ""))
    return said[1] if said else f"{case.get('status')}, with no reason given"


def reason_of_pytest(case: ElementTree.Element) -> str | None:
    if (skipped := case.find("skipped")) is None:
        return None
    reason = skipped.get("message", "")
    if reason == "collection skipped":
        _file, _line, said = ast.literal_eval(skipped.text or "")
        return str(said).removeprefix("Skipped: ")
    return f"expected to fail: {reason}" if skipped.get("type") == "pytest.xfail" else reason


def read_report(path: Path, language: str) -> Iterator[Case]:
    try:
        report = ElementTree.parse(path)
    except (OSError, ElementTree.ParseError) as error:
        sys.exit(f"Did not run: an unknown number of {language} tests, as {path} says: {error}")
    for case in report.iter("testcase"):
        name, seconds = case.get("name", ""), float(case.get("time", 0))
        if language == "C++":
            yield Case(language, name, seconds, reason_of_ctest(case))
        else:
            name = f"{case.get('classname')}.{name}".lstrip(".")
            yield Case(language, name, seconds, reason_of_pytest(case))


def last_line(skipped: list[Case], left_out: list[str]) -> str:
    counts = Counter((case.language, case.why_not_run) for case in skipped)
    parts = [
        f"{count} {language} test{'s' * (count > 1)} ({reason})"
        for (language, reason), count in counts.most_common()
    ]
    text = " ".join("; ".join(parts + left_out).split())
    return f"Did not run: {text}." if text else "Every test ran."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ctest", type=Path, action="append", default=[])
    parser.add_argument("--pytest", type=Path, action="append", default=[])
    parser.add_argument("--left-out", action="append", default=[], help="what was not asked for")
    parser.add_argument("--strict", action="store_true", help="fail on a skip with no excuse")
    options = parser.parse_args()

    cases = [case for path in options.ctest for case in read_report(path, "C++")]
    cases += [case for path in options.pytest for case in read_report(path, "Python")]
    print("\nThe slowest tests:")
    for case in sorted(cases, key=lambda case: -case.seconds)[:SLOWEST]:
        print(f"{case.seconds:7.1f} s  {case.name}")

    skipped = [case for case in cases if case.why_not_run is not None]
    unexcused = [case for case in skipped if not (case.why_not_run or "").startswith(EXCUSES)]
    has_failed = options.strict and bool(unexcused)
    if has_failed:
        print(f"\nFAILED: a test may be skipped only for {' or '.join(EXCUSES)}, unlike these:")
        for case in unexcused:
            print(f"  {case.name}: {case.why_not_run}")
    print(f"\n{last_line(skipped, options.left_out)}")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
