"""kill_at_line.py WORDS COMMAND...: a rank that, as rank 0 of a job's first attempt, is killed
when it prints WORDS. However busy the machine is, it gets at most one more line out."""

import fcntl
import os
import signal
import subprocess
import sys

words, *command = sys.argv[1:]
if (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) != ("0", "0"):
    os.execv(command[0], command)

# A pipe with room for one packet: each write waits until the one before has been read.
reader, writer = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)
worker = subprocess.Popen(command, stdout=writer, close_fds=False)
os.close(writer)
while packet := os.read(reader, size):
    os.write(1, packet)
    if words.encode() in packet:
        worker.kill()
        worker.wait()
        sys.exit(128 + signal.SIGKILL)
sys.exit(worker.wait())
