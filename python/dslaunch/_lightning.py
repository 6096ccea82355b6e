"""Lightning finds this through an entry point. Wherever Rich is installed, its default progress bar
draws nothing without a terminal. Under dslaunch, a line now and then takes the bar's place."""

from __future__ import annotations

import functools
import importlib
import math
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

_SECONDS_BETWEEN_LINES = 5


def for_lightning() -> list[object]:
    return _callbacks("lightning.pytorch")


def for_pytorch_lightning() -> list[object]:
    return _callbacks("pytorch_lightning")


def _callbacks(package: str) -> list[object]:
    is_wanted = "DSLAUNCH_SOCKET" in os.environ and "rich" in sys.modules and not os.isatty(1)
    return [_make_callback(package)] if is_wanted else []


def _make_callback(package: str) -> object:
    return _callback_class(package)(package)


@functools.cache
def _callback_class(package: str) -> type:
    callbacks = importlib.import_module(f"{package}.callbacks")
    return type("ProgressLines", (_ProgressLines, callbacks.Callback), {"__module__": __name__})


class _ProgressLines:
    def __init__(self, package: str) -> None:
        self._package = package
        self._due = 0.0

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return _make_callback, (self._package,)

    def on_train_batch_end(
        self, trainer: Any, _module: object, outputs: object, *_: object
    ) -> None:
        bar = trainer.progress_bar_callback
        rich_bar = importlib.import_module(f"{self._package}.callbacks").RichProgressBar
        if not isinstance(bar, rich_bar) or not bar.is_enabled:
            return
        total = trainer.estimated_stepping_batches
        if time.monotonic() < self._due and trainer.global_step != total:
            return
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if getattr(loss, "numel", lambda: 0)() != 1:
            return
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
        # Lightning has divided it among the batches of a step.
        whole: float = loss.item() * trainer.accumulate_grad_batches  # type: ignore[union-attr]
        of_total = f"/{total}" if 0 < total < math.inf and len(trainer.optimizers) == 1 else ""
        print(f"step={trainer.global_step}{of_total} loss={whole:.6g}", flush=True)
