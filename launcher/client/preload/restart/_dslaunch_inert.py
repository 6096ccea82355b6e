"""Finds where a module's top level begins to do more than import and define.

Up to there it can run twice, and it changes nothing that a later import could see, other than
os.environ and sys.path, which a standby compares.
"""

from __future__ import annotations

import _ast
import _warnings
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

NEVER = sys.maxsize

_IGNORE_ALL = ("ignore", None, Warning, None, 0)
_INERT_PREFIXES = ("os.environ.", "environ.", "os.path.", "osp.", "sys.path.", "typing.")
_INERT_CALLS = {
    *("bool", "dict", "float", "frozenset", "int", "len", "list", "set", "str", "tuple"),
    *("classmethod", "property", "staticmethod", "abstractmethod", "abc.abstractmethod"),
    *("os.getenv", "os.getcwd", "getenv", "abspath", "dirname", "realpath"),
    *("Path", "pathlib.Path", "Path().resolve", "Path().absolute", "pathlib.Path().resolve"),
    *("dataclass", "dataclasses.dataclass", "field", "dataclasses.field", "auto", "enum.auto"),
    *("namedtuple", "collections.namedtuple", "TypeVar", "logging.getLogger", "re.compile"),
    *("torch.no_grad", "torch.inference_mode"),
}
_IMPORTS = (_ast.Import, _ast.ImportFrom)
_SIMPLE = (_ast.Expr, _ast.Pass, _ast.Assign, _ast.AnnAssign, _ast.AugAssign, *_IMPORTS)


def first_active_line(source: bytes) -> int:
    # The import itself warns of what there is to warn of.
    filters: Any = sys.modules.get("warnings", _warnings).filters
    filters.insert(0, _IGNORE_ALL)
    try:
        module: Any = compile(source, "<source>", "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
        return _first_active(module.body)
    except (SyntaxError, ValueError, RecursionError):
        return 0
    finally:
        filters.remove(_IGNORE_ALL)


def _first_active(statements: list[Any]) -> int:
    return next((line for line in map(_active_line, statements) if line != NEVER), NEVER)


def _active_line(node: Any) -> int:
    parts: list[Any] = []
    body: list[Any] = []
    if isinstance(node, _SIMPLE):
        parts = [node]
    elif isinstance(node, (_ast.FunctionDef, _ast.AsyncFunctionDef)):
        parts = [node.args, node.returns]
    elif isinstance(node, _ast.ClassDef):
        parts, body = [*node.bases, *node.keywords], node.body
    elif isinstance(node, _ast.Try):
        handling = [line for handler in node.handlers for line in handler.body]
        body = [*node.body, *handling, *node.orelse, *node.finalbody]
    elif isinstance(node, _ast.If) and (
        _is_settled(node.test) or not any(isinstance(part, _IMPORTS) for part in _walk(node))
    ):
        parts, body = [node.test], [*node.body, *node.orelse]
    else:
        return int(node.lineno)
    decorators = getattr(node, "decorator_list", [])
    if all(map(_is_inert, _walk([parts, decorators]))) and all(
        _is_inert_call(_name_of(each).removesuffix("()")) for each in decorators
    ):
        return _first_active(body)
    return int(node.lineno)


def _is_settled(test: Any) -> bool:
    """Whether a condition is the same in every attempt and rank."""
    name = _name_of(test.left if isinstance(test, _ast.Compare) else test)
    return name in ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__", "sys.version_info")


def _is_inert(node: Any) -> bool:
    if isinstance(node, _ast.Call):
        return _is_inert_call(_name_of(node.func))
    if isinstance(node, (_ast.Attribute, _ast.Subscript)) and not isinstance(node.ctx, _ast.Load):
        return _name_of(node.value) in ("os.environ", "environ", "sys.path")
    return _name_of(node) != "sys.modules"


def _is_inert_call(name: str) -> bool:
    return name in _INERT_CALLS or name.startswith(_INERT_PREFIXES)


def _name_of(node: Any) -> str:
    if isinstance(node, _ast.Attribute):
        return f"{_name_of(node.value)}.{node.attr}"
    if isinstance(node, _ast.Call):
        return _name_of(node.func) + "()"
    return node.id if isinstance(node, _ast.Name) else "?"


def _walk(root: Any) -> Iterator[Any]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, _ast.AST):
            yield node
            waiting += (getattr(node, field, None) for field in node._fields)
