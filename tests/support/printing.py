"""Ranks that write exact bytes, for the tests of output and reports."""

import textwrap

from support.ranks import python_rank

WRITERS = """
def out(data, fd=1):
    data = memoryview(data.encode() if isinstance(data, str) else data)
    while data:
        data = data[os.write(fd, data):]

def err(data):
    out(data, 2)

def touch(name):
    Path(name).touch()

"""


def printing_rank(dslaunch, body):
    """A python_rank that also has `out(data)`, `err(data)` and `touch(file)`."""
    return python_rank(dslaunch, WRITERS + textwrap.dedent(body))


def lines_of(rank, output):
    """One rank's lines, without their tag."""
    tag = f"[rank {rank}] ".encode()
    return [line.removeprefix(tag) for line in output.split(b"\n") if line.startswith(tag)]
