"""Turns the tree that Jinja2 parses into the program of `rust/chat/program.rs`.

Jinja2's own analysis says which scope each variable belongs to and how it starts. Whatever is not known
becomes `Unknown`, which sends a render to transformers only if it is reached.
"""

import functools
import json
import math
import re
import unicodedata
from types import GeneratorType
from typing import Any

from jinja2 import nodes
from jinja2.compiler import find_undeclared
from jinja2.idtracking import Symbols
from markupsafe import Markup

_KINDS = (Markup, list, tuple, int, float, GeneratorType)
_ATTRIBUTES = sorted({name for kind in _KINDS for name in dir(kind) if name[0] != "_"})
_COMPARISONS = {"lteq": "le", "gteq": "ge"}
_TO_TEXT = ("trim", "upper", "lower", "capitalize", "title", "replace", "indent", "tojson", "string", "safe")
_NAMING_ARGUMENTS = {"map": 1, "select": 1, "reject": 1, "selectattr": 2, "rejectattr": 2}
_OPERATORS = (nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod)


class _UnknownError(Exception):
    """The statement cannot be lowered."""


def lower(template: nodes.Template) -> tuple[str, set[str]]:
    """The program's JSON, and the formats in which it asks for the time."""
    if find_undeclared(template.body, ("self",)) or template.find(nodes.Extends) or template.find(nodes.Block):
        raise ValueError("the template refers to templates or blocks")
    # Jinja2 writes these as Python's identifiers, and Python takes those for one that have the same NFKC form.
    named: Any = template.find_all((nodes.Name, nodes.NSRef, nodes.Macro, nodes.Keyword))
    if not all(unicodedata.is_normalized("NFKC", getattr(node, "name", None) or node.key) for node in named):
        raise ValueError("Python would fold one of the template's names")
    program, root = _Program(), Symbols()
    root.analyze_node(template)
    block = _Scope(program, root, None).block(template.body)
    described = {"root": block, "macros": program.macros, "slots": program.slots, "attributes": _ATTRIBUTES}
    return json.dumps(described | {"printable": _printable()}), program.time_formats


@functools.cache
def _printable() -> list[int]:
    """The code points at which `isprintable` changes, through the four planes that hold scripts."""
    flags = bytes(map(str.isprintable, map(chr, range(0x40000))))
    return [run.end() for run in re.finditer(b"\0+|\1+", flags)]


def reachable_names(template: nodes.Template, environment: Any) -> dict[str, list[str]]:
    """The filters, tests and globals that the template can reach, by the name of the environment's table."""
    named: Any = template.find_all((nodes.Filter, nodes.Test))
    spelled = {node.name for node in named}
    # Filters such as `map` take the name of another.
    naming = [a for f in template.find_all(nodes.Filter) for a in f.args[: _NAMING_ARGUMENTS.get(f.name, 0)]]
    spelled |= {node.value for node in naming if isinstance(node, nodes.Const)}
    if not all(isinstance(node, nodes.Const) for node in naming):
        spelled |= {*environment.filters, *environment.tests}
    variables = {node.name for node in template.find_all(nodes.Name)}
    return {
        "filters": [name for name in environment.filters if name in spelled],
        "tests": [name for name in environment.tests if name in spelled],
        "globals": [name for name in environment.globals if name in variables],
    }


class _Program:
    def __init__(self) -> None:
        self.slots = 0
        self.macros: list[dict[str, Any]] = []
        self.time_formats: set[str] = set()


class _Scope:
    def __init__(self, program: _Program, symbols: Symbols, outer: "_Scope | None") -> None:
        self.program, self.symbols, self.outer = program, symbols, outer
        own = {reference: program.slots + index for index, reference in enumerate(symbols.loads)}
        self.slots: dict[str, int] = (outer.slots if outer else {}) | own
        program.slots += len(own)

    def inner(self, node: nodes.Node, *parameters: str, **branch: str) -> "_Scope":
        symbols = Symbols(self.symbols)
        for name in parameters:
            symbols.declare_parameter(name)
        symbols.analyze_node(node, **branch)
        return _Scope(self.program, symbols, self)

    def slot(self, name: str) -> int:
        return self.slots[self.symbols.ref(name)]

    def starts(self) -> list[Any]:
        starts: list[Any] = []
        for reference, (how, source) in self.symbols.loads.items():
            if how == "resolve":
                starts.append([self.slots[reference], {"Given": source}])
            elif how != "param":
                starts.append([self.slots[reference], {"Outer": self.slots[source]} if how == "alias" else "Undefined"])
        return starts

    def block(self, body: list[nodes.Node]) -> dict[str, Any]:
        return {"starts": self.starts(), "body": self.statements(body)}

    def statements(self, body: list[nodes.Node]) -> list[Any]:
        lowered = []
        for node in body:
            try:
                lowered.append(self.statement(node))
            except _UnknownError:
                lowered.append("Unknown")
        return lowered

    def statement(self, node: nodes.Node) -> Any:
        match node:
            case nodes.Output():
                return {"Print": self.all(node.nodes)}
            case nodes.If():
                branches = [(self.expr(branch.test), self.statements(branch.body)) for branch in (node, *node.elif_)]
                return {"If": [*branches, ({"Bool": True}, self.statements(node.else_))] if node.else_ else branches}
            case nodes.For(recursive=False):
                return {"For": self.loop(node)}
            case nodes.Assign():
                return {"Assign": [self.target(node.target), self.expr(node.node)]}
            case nodes.AssignBlock(target=nodes.Name()):
                return {"Assign": [self.target(node.target), self.filtered(node.filter, node)]}
            case nodes.FilterBlock():
                # Jinja2 joins the result to the rest as it is, so it must be a string.
                return {"Print": [self.filtered(node.filter, node)]} if node.filter.name in _TO_TEXT else "Unknown"
            case nodes.Macro() if self.outer is None:
                return {"Assign": [{"Slot": self.slot(node.name)}, self.macro(node)]}
            case nodes.CallBlock(call=nodes.Call(node=nodes.ExtensionAttribute(name="_generation_support"))):
                return {"Generation": self.function(node).block(node.body)}
            case nodes.Break() | nodes.Continue():
                return type(node).__name__
        raise _UnknownError

    def loop(self, node: nodes.For) -> dict[str, Any]:
        state = find_undeclared(node.body, ("loop",))
        body, condition = self.inner(node, *state, for_branch="body"), None
        if node.test is not None:
            test = self.inner(node, for_branch="test")
            condition = {"target": test.target(node.target), "starts": test.starts(), "test": test.expr(node.test)}
        return {
            "items": self.expr(node.iter),
            "target": body.target(node.target),
            "state": body.slot("loop") if state else None,
            "filter": condition,
            "block": body.block(node.body),
            "otherwise": self.inner(node, for_branch="else").block(node.else_),
        }

    def function(self, node: nodes.Macro | nodes.CallBlock) -> "_Scope":
        if find_undeclared([*node.args, *node.body], ("caller", "kwargs", "varargs")) or any(
            parameter.name == "caller" for parameter in node.args
        ):
            raise _UnknownError
        return self.inner(node)

    def macro(self, node: nodes.Macro) -> Any:
        first, macros = self.program.slots, self.program.macros
        try:
            scope = self.function(node)
        except _UnknownError:
            scope = None
        defaults = [None] * (len(node.args) - len(node.defaults)) + node.defaults
        parameters = [
            {"name": parameter.name, "slot": scope.slot(parameter.name), "default": default and scope.expr(default)}
            for parameter, default in zip(node.args, defaults, strict=True)
            if scope
        ]
        block = scope.block(node.body) if scope else {"starts": [], "body": ["Unknown"]}
        macros.append({"parameters": parameters, "block": block, "slots": {"start": first, "end": self.program.slots}})
        return {"Macro": len(macros) - 1}

    def filtered(self, chain: nodes.Filter | None, node: nodes.AssignBlock | nodes.FilterBlock) -> Any:
        """A block's text, through filters whose arguments are constants."""
        if chain is None:
            return {"Captured": self.inner(node).block(node.body)}
        if chain.find(nodes.Name) or not isinstance(chain.node, nodes.Filter | None):
            raise _UnknownError
        return {"Filter": [self.filtered(chain.node, node), chain.name, self.arguments(chain)]}

    def target(self, node: nodes.Node, *, whole: bool = True) -> Any:
        match node:
            case nodes.Name():
                return {"Slot": self.slot(node.name)}
            case nodes.NSRef() if whole and not node.attr.startswith("_"):
                return {"Attribute": [self.slot(node.name), node.attr]}
            case nodes.Tuple() if whole:
                return {"Unpack": [self.target(item, whole=False) for item in node.items]}
        raise _UnknownError

    def all(self, exprs: Any) -> list[Any]:
        return [self.expr(node) for node in exprs]

    def arguments(self, node: nodes.Call | nodes.Filter | nodes.Test) -> dict[str, Any]:
        names = [str(keyword.key) for keyword in node.kwargs]
        # Jinja2 and the sandbox pass arguments of their own under such names.
        reserved = any(name.startswith("_") or name in ("self", "caller") for name in names)
        if node.dyn_args or node.dyn_kwargs or reserved or len(set(names)) < len(names):
            return {"positional": ["Unknown"], "named": []}
        return {"positional": self.all(node.args), "named": [(k.key, self.expr(k.value)) for k in node.kwargs]}

    def expr(self, node: nodes.Node | None) -> Any:
        match node:
            case None:
                return "None"
            case nodes.Const():
                return _constant(node.value)
            case nodes.TemplateData():
                return _constant(node.data)
            case nodes.Name():
                return {"Load": self.slot(node.name)}
            case nodes.List() | nodes.Tuple():
                return {type(node).__name__: self.all(node.items)}
            case nodes.Dict():
                return {"Dict": [self.all((pair.key, pair.value)) for pair in node.items]}
            case nodes.Getattr():
                return {"Attribute": [self.expr(node.node), node.attr]}
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                return {"Slice": self.all((node.node, bounds.start, bounds.stop, bounds.step))}
            case nodes.Getitem():
                return {"Item": self.all((node.node, node.arg))}
            case nodes.Call():
                if getattr(node.node, "name", None) == "strftime_now":
                    formats = (getattr(argument, "value", None) for argument in node.args)
                    self.program.time_formats |= {format for format in formats if isinstance(format, str)}
                return {"Call": [self.expr(node.node), self.arguments(node)]}
            case nodes.Filter() | nodes.Test():
                return {type(node).__name__: [self.expr(node.node), node.name, self.arguments(node)]}
            case nodes.Not():
                return {"Not": self.expr(node.node)}
            case nodes.Neg():
                return {"Negate": self.expr(node.node)}
            case nodes.And() | nodes.Or():
                return {type(node).__name__: self.all((node.left, node.right))}
            case nodes.CondExpr():
                otherwise = "Undefined" if node.expr2 is None else self.expr(node.expr2)
                return {"Choose": [*self.all((node.test, node.expr1)), otherwise]}
            case nodes.Add():
                return {"Add": self.all(_terms(node))}
            case nodes.BinExpr() if isinstance(node, _OPERATORS):
                return {"Arithmetic": [type(node).__name__, self.all((node.left, node.right))]}
            case nodes.Concat():
                return {"Concat": self.all(node.nodes)}
            case nodes.Compare():
                rest = [(_COMPARISONS.get(operand.op, operand.op), self.expr(operand.expr)) for operand in node.ops]
                return {"Compare": [self.expr(node.expr), rest]}
        return "Unknown"


def _terms(node: nodes.Node) -> list[nodes.Node]:
    return [*_terms(node.left), node.right] if isinstance(node, nodes.Add) else [node]


def _constant(value: Any) -> Any:
    match value:
        case None:
            return "None"
        case bool():
            return {"Bool": value}
        case int() if abs(value) < 2**63:
            return {"Int": value}
        case float() if math.isfinite(value):
            return {"Float": value}
        # JSON would join a pair of surrogates into one character.
        case str() if value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value):
            return {"Str": value}
    return "Unknown"
