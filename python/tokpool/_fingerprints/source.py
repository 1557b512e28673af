"""A function's or a module's code as a digest that comments, docstrings, annotations and layout do not change.

It is taken from the syntax tree, since bytecode differs between releases of Python.
"""

import ast
import functools
import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tokpool._native import parse_python

_WITHOUT_EFFECT = frozenset({"annotation", "returns", "type_comment", "type_params", "ctx", "kind"})


class Outline(NamedTuple):
    digest: str
    # The names that it reads and does not assign: globals, builtins and variables of enclosing functions.
    names: frozenset[str]
    # Each attribute that it mentions, after the variable that it is read from, or after "".
    attributes: frozenset[tuple[str, str]]


class _File(NamedTuple):
    lines: list[str]
    # What these lines compile to, by each function's name and first line.
    codes: dict[tuple[str, int], CodeType]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def is_as_written(function: FunctionType) -> bool:
    """Whether the function runs what its module's file holds, which a patch or an upgrade in place makes untrue."""
    code, file = function.__code__, _file(function.__globals__)
    return file.codes.get((code.co_qualname, code.co_firstlineno)) == code


def of_function(function: FunctionType) -> Outline | None:
    """None if its source is not at hand."""
    key = function.__globals__.get("__name__"), function.__code__
    if key not in _outlines:
        _outlines[key] = _of_source(function) if is_as_written(function) else None
    return _outlines[key]


def of_module(namespace: dict[str, Any]) -> Iterator[str]:
    """The digest of its very text, which is quick to take, and then that of its syntax tree."""
    if text := "\n".join(_file(namespace).lines):
        yield digest(text)
        yield _outline(parse_python(text)).digest


_outlines: dict[tuple[Any, CodeType], Outline | None] = {}


def _of_source(function: FunctionType) -> Outline | None:
    code, lines = function.__code__, _file(function.__globals__).lines
    first = code.co_firstlineno - 1
    indent = len(lines[first]) - len(lines[first].lstrip())
    end = max(line for _, _, line in code.co_lines() if line)
    while end < len(lines) and not lines[end][: indent + 1].strip(" )").partition("#")[0]:
        end += 1
    try:
        tree = parse_python("\n".join(["if 1:"] * bool(indent) + lines[first:end])).body[0]
    except SyntaxError:
        return None
    definition = tree.body[0] if indent else tree
    # What a decorator does shows in the object that it returns.
    definition.decorator_list = []
    return _outline(definition)


def _file(namespace: dict[str, Any]) -> _File:
    spec = namespace.get("__spec__")
    return _load(spec.loader, spec.name) if spec else _File([], {})


@functools.cache
def _load(loader: Any, module: str) -> _File:
    try:
        text, waiting = loader.get_source(module), [loader.get_code(module)]
    except (ImportError, OSError, SyntaxError, AttributeError):
        text = None
    if text is None:
        return _File([], {})
    codes = {}
    while waiting:
        code = waiting.pop()
        codes[code.co_qualname, code.co_firstlineno] = code
        waiting += [inner for inner in code.co_consts if type(inner) is CodeType]
    return _File(text.split("\n"), codes)


def _outline(tree: ast.AST) -> Outline:
    words: list[str] = []
    read: set[str] = set()
    assigned: set[str] = set()
    attributes: set[tuple[str, str]] = set()

    def visit(node: Any) -> None:
        kind = type(node)
        if kind is ast.Name:
            (read if type(node.ctx) is ast.Load else assigned).add(node.id)
        elif kind is ast.arg:
            assigned.add(node.arg)
        elif kind is ast.Attribute:
            attributes.add((getattr(node.value, "id", ""), node.attr))
        elif kind is ast.Call and getattr(node.func, "id", "") in ("getattr", "hasattr") and len(node.args) > 1:
            attributes.add((getattr(node.args[0], "id", ""), str(getattr(node.args[1], "value", ""))))
        elif kind is ast.Expr and type(node.value) is ast.Constant:
            return
        words.append(kind.__name__)
        for field in kind._fields:
            value = getattr(node, field, None)
            # A later Python may add fields, which old syntax leaves empty. 3.15 gives each import a flag.
            if value is None or value == [] or field in _WITHOUT_EFFECT or (field, value) == ("is_lazy", 0):
                continue
            words.append(field)
            for item in value if type(value) is list else (value,):
                if isinstance(item, ast.AST):
                    visit(item)
                else:
                    words.append(ascii(item))
        words.append(")")

    visit(tree)
    return Outline(digest(" ".join(words)), frozenset(read - assigned), frozenset(attributes))
