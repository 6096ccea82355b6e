"""A rank's connection to its node's agent, in the frames of launcher/wire/frames/rank_frame.h."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Sequence

HELLO = 1
PROGRESS = 2
SET = 3
GET = 4

_VERSION = 1
_OK = 0
_WAIT_FOREVER = -1
_HEADER = struct.Struct("=BBqq")
_SIZE = struct.Struct("=I")


def frame(code: int, number: int, fields: Sequence[bytes]) -> bytes:
    body = _HEADER.pack(_VERSION, code, number, _WAIT_FOREVER)
    body += b"".join(_SIZE.pack(len(field)) + field for field in fields)
    return _SIZE.pack(len(body)) + body


def ask(agent: socket.socket, code: int, number: int, fields: Sequence[bytes]) -> bytes:
    """Returns the first field of the reply. Raises ConnectionError if that is a refusal."""
    agent.sendall(frame(code, number, fields), socket.MSG_NOSIGNAL)
    with agent.makefile("rb") as replies:
        prefix = replies.read(_SIZE.size)
        reply = replies.read(_SIZE.unpack(prefix)[0]) if len(prefix) == _SIZE.size else b""
    start = _HEADER.size + _SIZE.size
    if len(reply) < start or len(reply) != _SIZE.unpack(prefix)[0]:
        raise ConnectionError("dslaunch's agent has closed the connection")
    field = reply[start : start + _SIZE.unpack_from(reply, _HEADER.size)[0]]
    if not reply.startswith(bytes([_VERSION, _OK])):
        raise ConnectionError(f"dslaunch's agent refuses: {field.decode(errors='replace')}")
    return field


def connect() -> socket.socket:
    attempt = os.environ["DSLAUNCH_ATTEMPT"].encode()
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(None)
        agent.connect(os.environ["DSLAUNCH_SOCKET"])
        ask(agent, HELLO, int(os.environ["DSLAUNCH_RANK"]), [attempt])
        return agent.dup()
