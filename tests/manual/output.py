"""Holds the output that a page shows against the real one."""

import re
from collections import Counter

# What differs from one run, or one machine, to the next. Ranks and exit codes do not.
UNSTABLE = [
    (r"\d{8}-\d{6}-[0-9a-f]{6}", "JOB"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z?", "DATE"),
    (r"pid \d+", "PID"),
    (r"\b(\d+ min )?[\d.]+ m?s\b", "TIME"),
    (r"Correct: \d+|[\d.]+ (%|images/s)|\d+\.\d+", "NUMBER"),
    (r'File ".*/', 'File "'),
    (r"\([^()\s]*/", "("),
    (r"\s+", " "),
]
ELLIPSIS = "..."


def _stable(lines):
    for pattern, replacement in UNSTABLE:
        lines = [re.sub(pattern, replacement, line) for line in lines]
    return Counter(line.strip() for line in lines)


def assert_shows(shown, printed):
    """Order does not count, as ranks race. A line of `...` stands for any that are left out."""
    expected, actual = _stable(shown), _stable(printed.splitlines())
    is_excerpt = expected.pop(ELLIPSIS, 0) > 0
    assert not expected - actual, f"never printed: {list(expected - actual)}\n{printed}"
    assert is_excerpt or not actual - expected, f"not shown: {list(actual - expected)}\n{printed}"
