"""The pickles of `run`: the call on its way to the ranks, and each rank's outcome on its way back.

What a rank cannot import, such as a notebook's class, is copied to it. In an outcome that class is
only a number. Were it copied back, cloudpickle would give the caller's class the copy's methods,
which no longer see the notebook's variables.
"""

from __future__ import annotations

import io
import linecache
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

from dslaunch._errors import Error

try:
    import cloudpickle
except ImportError as error:
    raise Error("dslaunch.run needs cloudpickle: pip install cloudpickle") from error

Call = tuple[Callable[..., object], tuple[object, ...]]


def dump_call(call: Call) -> tuple[bytes, list[type]]:
    """Also returns the classes that were copied, for `load_outcome`."""
    file = io.BytesIO()
    pickler = _CallPickler(file)
    pickler.dump(call)
    classes = list(pickler.classes)
    # A cell's text is in no file. Tracebacks, TorchScript and Triton all look for it.
    sources = {name: linecache.getlines(name) for name in pickler.source_files}
    pickler.dump((classes, sources))  # The same pickler, so these are the call's own classes.
    return file.getvalue(), classes


def load_call(data: bytes) -> tuple[Call, list[type]]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    call = unpickler.load()
    classes, sources = unpickler.load()
    for name, lines in sources.items():
        if lines:
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return call, classes


def dump_outcome(outcome: object, classes: list[type]) -> bytes:
    file = io.BytesIO()
    _OutcomePickler(file, classes).dump(outcome)
    return file.getvalue()


def load_outcome(data: bytes, classes: list[type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _copied_class.__name__):
                return classes.__getitem__
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(data)).load()


def _copied_class(number: int) -> type:
    """Only a name in the pickle, which `load_outcome` replaces."""
    raise pickle.UnpicklingError(f"class {number} is known only to the caller of dslaunch.run")


def _exception_without_init(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


class _CallPickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.source_files: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented:
            if isinstance(value, type):
                self.classes.append(value)
            elif isinstance(value, FunctionType):
                self.source_files.add(value.__code__.co_filename)
        return reduced


class _OutcomePickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, classes: list[type]) -> None:
        super().__init__(file)
        self._numbers = {id(kind): number for number, kind in enumerate(classes)}

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._numbers:
            return _copied_class, (self._numbers[id(value)],)
        kind = type(value)
        if (
            isinstance(value, BaseException)
            and isinstance(kind.__init__, FunctionType)
            and kind.__reduce__ is BaseException.__reduce__
        ):
            # Pickle would call __init__ with the finished message, which few of them expect.
            return _exception_without_init, (kind, value.args), vars(value)
        return super().reducer_override(value)
