"""For ranks that use PyTorch's store. Nothing here imports PyTorch, which is slow."""

import contextlib
import os
import socket
import struct
from datetime import timedelta
from pathlib import Path

OPENING = struct.pack("=BI", 0, 0x3C85F7CE)


def master():
    return os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def connect(address):
    client = socket.create_connection(address)
    client.sendall(OPENING)
    return client


def add_one(client, key="count"):
    """The sum, or None if the server hangs up."""
    with contextlib.suppress(ConnectionError):
        name = f"/{key}".encode()
        client.sendall(struct.pack(f"=BQ{len(name)}sq", 4, len(name), name, 1))
        if answer := client.recv(8, socket.MSG_WAITALL):
            return struct.unpack("=q", answer)[0]
    return None


def listens_here(port):
    """Whether this very process listens on a TCP port."""
    own = set()
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(os.readlink(fd))
    tables = Path("/proc/net").glob("tcp*")
    rows = (line.split() for table in tables for line in table.read_text().splitlines())
    return any(
        row[1].endswith(f":{port:04X}") and row[3] == "0A" and f"socket:[{row[9]}]" in own
        for row in rows
    )


BRIEF = timedelta(milliseconds=20)
LARGE = bytes(range(256)) * 20_000

CALLS = [
    ("set", "a", "1"),
    ("get", "a"),
    ("set", "", ""),
    ("get", ""),
    ("set", "größe", LARGE),
    ("get", "größe"),
    ("add", "a", 41),
    ("add", "new", -(2**62)),
    ("get", "new"),
    ("set", "padded", " +12 apples"),
    ("add", "padded", 1),
    ("compare_set", "a", "41", "no"),
    ("compare_set", "a", "42", "yes"),
    ("compare_set", "b", "absent", "no"),
    ("check", ["b"]),
    ("compare_set", "b", "", "made"),
    ("compare_set", "b", "", "no"),
    ("check", ["a", "b"]),
    ("append", "b", "!"),
    ("append", "c", "begun"),
    ("multi_set", ["d", "e", "d"], ["1", "", "3"]),
    ("multi_get", ["b", "c", "d", "e", "b"]),
    ("wait", ["a", "b"]),
    ("wait", ["a", "never"], BRIEF),
    ("delete_key", "a"),
    ("delete_key", "a"),
    ("check", ["a", "b"]),
    ("queue_len", "q"),
    ("queue_pop", "q", False),
    ("queue_push", "q", "first"),
    ("queue_push", "q", "second"),
    ("check", ["q"]),
    ("queue_len", "q"),
    ("num_keys",),
    ("queue_pop", "q"),
    ("queue_pop", "q", False),
    ("check", ["q"]),
    ("add", "gate", 1),
    ("barrier", "gate", 3, BRIEF),
    ("barrier", "gate", 3),
    ("get", "gate"),
    ("list_keys",),
    ("num_keys",),
]


def results_of_calls(store):
    """(name, what it returned or raised) for each of CALLS that this PyTorch has."""
    results = []
    for name, *arguments in CALLS:
        if not hasattr(store, name):
            continue
        try:
            result = getattr(store, name)(*arguments)
        except RuntimeError as error:
            result = type(error)
        results.append((name, sorted(result) if name == "list_keys" else result))
    return results
