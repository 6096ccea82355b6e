import os
import signal
import time
from pathlib import Path


def single_out(rank):
    """Returns on this rank alone, once all have started, so that the summary is always the same."""
    Path(f"started-{os.environ['RANK']}").touch()
    if os.environ["RANK"] != str(rank):
        signal.pause()
    while len(list(Path().glob("started-*"))) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.01)
