"""Records what this rank was started with."""

import json
import os
import sys
from pathlib import Path

rank = os.environ["RANK"]
record = {"python": sys.executable, "argv": sys.orig_argv[1:], "variables": dict(os.environ)}
Path(os.environ["PROBE_DIR"], f"{rank}.json").write_text(json.dumps(record))
print(f"out of rank {rank}")
print(f"err of rank {rank}", file=sys.stderr)
