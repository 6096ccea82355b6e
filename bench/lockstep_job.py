"""Ranks that keep in step over TCP, as a collective does, but start in milliseconds.

The first attempt runs until something happens to it. A later one exits with 70 if a rank of the
first is still alive, and otherwise succeeds after a few steps.
"""

import fcntl
import os
import socket
import sys
import time


def connect(rank: int, world_size: int) -> list[socket.socket]:
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        server = socket.create_server(("", port))
        return [server.accept()[0] for _ in range(world_size - 1)]
    while True:
        try:
            return [socket.create_connection((address, port))]
        except ConnectionRefusedError:
            time.sleep(0.01)


def main() -> None:
    rank, is_first = int(os.environ["RANK"]), os.environ["DSLAUNCH_ATTEMPT"] == "1"
    held_by_first_attempt = os.open("alive", os.O_CREAT)
    if is_first:
        fcntl.flock(held_by_first_attempt, fcntl.LOCK_SH)
    elif rank == 0:
        try:
            fcntl.flock(held_by_first_attempt, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(70)

    peers = connect(rank, int(os.environ["WORLD_SIZE"]))
    print(f"meeting on port {os.environ['MASTER_PORT']}")
    for step in range(sys.maxsize if is_first else 3):
        for peer in peers:
            peer.sendall(b".")
        for peer in peers:
            if not peer.recv(1):
                raise RuntimeError("Connection closed by peer")
        print(f"step {step}")
        time.sleep(0.05)


if __name__ == "__main__":
    main()
