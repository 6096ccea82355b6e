"""Stands in for docker: records its arguments, and runs the Dockerfile's entry point on the host.

The volumes are real mounts at their container paths, in a mount namespace with a root of its own,
so the entry point gets its arguments unchanged, and a read-only volume is read-only.
"""

import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

arguments = sys.argv[1:]
records = Path(os.environ["DOCKER_RECORDS"])
with records.open("a") as file:
    print(json.dumps(arguments), file=file)
earlier = [json.loads(line) for line in records.read_text().splitlines()]
build = next((call for call in earlier if call[0] == "build"), None)
if arguments[0] != "run":
    sys.exit(0 if build else 1)  # "inspect" finds no image until one was built

image, dockerfile = (build[build.index(flag) + 1] for flag in ("-t", "-f"))
entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", Path(dockerfile).read_text(), re.M)[1])
options, command = arguments[: arguments.index(image)], arguments[arguments.index(image) + 1 :]
volumes = [options[i + 1].split(":") for i, word in enumerate(options) if word == "--volume"]

root = tempfile.mkdtemp(dir=records.parent)
steps = [["mount", "-t", "tmpfs", "root", root], ["mount", "--make-unbindable", root]]
for path in Path("/").iterdir():
    if path.is_symlink():
        steps.append(["ln", "-s", os.readlink(path), f"{root}{path}"])
    elif path.is_dir() and os.access(path, os.X_OK):
        steps += [["mkdir", f"{root}{path}"], ["mount", "--rbind", str(path), f"{root}{path}"]]
for source, target, *mode in volumes:
    steps.append(["mkdir", root + target])
    steps.append(["mount", "--bind", "-o", *(mode or ["rw"]), source, root + target])
steps.append(["exec", "chroot", root, *entry_point, *command])
script = "\n".join(map(shlex.join, steps))
os.execvp("unshare", ["unshare", "--map-root-user", "--mount", "sh", "-ec", script])
