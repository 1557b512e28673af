"""What a name holds now, as a fingerprint, and which other names the code under it reaches."""

import enum
import functools
import re
import sys
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from transformers import BatchEncoding

from tokpool import _native
from tokpool._fingerprints import source

# These answer what is installed and write logs. They change often, and no result depends on how they do it.
_UNFOLLOWED = ("transformers.utils.import_utils", "transformers.utils.logging")
# What using an instance runs, though no name in the code says so.
_IMPLICIT = ("__new__", "__init__", "__getitem__", "__setitem__")
# The fingerprint of what needs no record.
IMMATERIAL = ""
_CACHED = type(functools.cache(print))
_SIMPLE = (str, int, float, bool, type(None))
# What each function held when its fingerprint was taken.
_fingerprinted: dict[FunctionType, list[Any]] = {}


class Name(NamedTuple):
    """An attribute of a class or a module, or with no owner, of the tokenizer."""

    owner: type | ModuleType | None
    attribute: str

    def __str__(self) -> str:
        owner = self.owner.__name__.removeprefix("transformers.") if self.owner else "tokenizer"
        # The name of remote code's module depends on where it was loaded from.
        return f"{'remote' if owner.startswith('transformers_modules') else owner}.{self.attribute}"


class Found(NamedTuple):
    fingerprint: str
    reaches: list[Name]


class Graph:
    """As seen from a tokenizer of class `cls` that has `own` in its `__dict__`.

    Code outside transformers and Jinja2 is known only by its name, but with `follows_class`, not the class's own.
    """

    def __init__(self, cls: type, own: frozenset[str] = frozenset(), *, follows_class: bool = False) -> None:
        self.cls, self.own, self._follows_class = cls, own, follows_class
        self._found: dict[Name, Found] = {}
        # What each class and module held under the names that were looked for, with `_Absent` for nothing.
        self._seen: dict[Any, dict[str, Any]] = {}
        self._classes = {cls: None}

    def __getitem__(self, name: Name) -> Found:
        if name not in self._found:
            self._found[name] = self._find(name)
        return self._found[name]

    def bindings(self) -> _native.Bindings:
        """Tells when any name that has been read is bound to something else."""
        in_classes: list[Any] = []
        in_modules: list[Any] = []
        for owner, seen in self._seen.items():
            present = [(name, value) for name, value in seen.items() if value is not _Absent]
            absent = [name for name, value in seen.items() if value is _Absent]
            (in_classes if isinstance(owner, type) else in_modules).append((vars(owner), present, absent))
        return _native.Bindings(list(self._classes), in_classes, in_modules)

    def describe(self, value: Any) -> Found:
        """Of a value that has no name."""
        return self._describe(value, object, iter(()))

    def is_overridden(self, name: Name) -> bool:
        """Whether the tokenizer's attribute is not the one that transformers' base classes were written with."""
        value = unwrapped(next(self.definitions(name), _Absent))
        module = getattr(value, "__globals__", {}).get("__name__", "")
        return name.attribute in self.own or not (value is _Absent or module.startswith("transformers.tokenization_"))

    def definitions(self, name: Name) -> Iterator[Any]:
        """In the order of inheritance, without tokpool's own wrappers."""
        owner = name.owner or self.cls
        if isinstance(owner, type):
            self._classes[owner] = None
        for base in getattr(owner, "__mro__", [owner]):
            value = self._seen.setdefault(base, {})[name.attribute] = vars(base).get(name.attribute, _Absent)
            if value is _Absent:
                continue
            if not _is_tokpools(value):
                yield value
            elif name.owner is not None:
                yield value.__wrapped__

    def _find(self, name: Name) -> Found:
        definitions = self.definitions(name)
        value = next(definitions, _Absent)
        if name.owner is None:
            in_instance = name.attribute in self.own and not hasattr(type(value), "__set__")
            if in_instance or (value is not _Absent and not hasattr(type(value), "__get__")):
                return Found("data", [])
            if value is _Absent:
                return Found("absent", [Name(None, "__getattr__")])
        elif _shows_what_is_installed(name.attribute, value):
            return Found(IMMATERIAL, [])
        return self._describe(value, name.owner, definitions)

    def _describe(self, value: Any, owner: Any, inherited: Iterator[Any]) -> Found:
        value = unwrapped(value)
        if type(value) is FunctionType:
            return self._describe_function(value, owner, inherited)
        if isinstance(value, enum.EnumType):
            return Found(source.digest(repr(list(value))), [])
        return Found("absent" if value is _Absent else _label(value), [])

    def _describe_function(self, function: FunctionType, owner: Any, inherited: Iterator[Any]) -> Found:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        is_followed = _is_followed(module) or (self._follows_class and owner is None)
        outline = source.of_function(function) if is_followed else None
        if outline is None:
            return Found(_by_name(module, code.co_qualname), [])
        _fingerprinted[function] = _insides(function)
        # Its defaults and its closure can be replaced without its code.
        held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            held.append(next(inherited, _Absent) if variable == "__class__" else cell.cell_contents)
        parts = [self._describe(value, owner, inherited) for value in held if value is not function]
        reaches = [*_reached(function, outline, owner), *(name for part in parts for name in part.reaches)]
        fingerprint = source.digest(" ".join([outline.digest, *(part.fingerprint for part in parts)]))
        return Found(fingerprint, reaches)


def look_for_edited_functions() -> None:
    """An edit in place binds no name anew, so no call notices it."""
    if any(_insides(function) != insides for function, insides in _fingerprinted.copy().items()):
        _fingerprinted.clear()
        _native.Bindings.revoke_all()


def _insides(function: FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, dict(function.__kwdefaults__ or {}), cells]


class _Absent:
    pass


def unwrapped(value: Any) -> Any:
    """The function inside a property, a static or class method, or a cache."""
    if type(value) is property:
        return unwrapped(value.fget)
    return unwrapped(value.__wrapped__) if type(value) in (staticmethod, classmethod, _CACHED) else value


def _is_tokpools(value: Any) -> bool:
    value = unwrapped(value)
    module = value.__globals__.get("__name__", "") if type(value) is FunctionType else type(value).__module__
    return str(module).startswith("tokpool.")


def _shows_what_is_installed(name: str, value: Any) -> bool:
    """Such as `torch` and `_is_torch_available`, which differ between environments of one release."""
    if isinstance(value, ModuleType):
        return value.__name__ == name
    return type(value) is bool and name.endswith("_available")


def _is_followed(module: str) -> bool:
    return module.startswith(("transformers.", "jinja2.")) and module not in _UNFOLLOWED


def _reached(function: FunctionType, outline: source.Outline, owner: Any) -> Iterator[Name]:
    namespace: Mapping[str, Any] = function.__globals__
    # Results are of this class, whether or not the function names it.
    used = [BatchEncoding] if namespace["__name__"].startswith("transformers.") else []
    for name in sorted(outline.names & namespace.keys()):
        yield Name(sys.modules[namespace["__name__"]], name)
        value = namespace[name]
        if isinstance(value, ModuleType) and value.__name__.startswith("transformers."):
            used.append(value)
        elif isinstance(value, enum.EnumType):
            continue
        elif isinstance(value, type) and value.__module__.startswith("transformers."):
            used.append(value)
            yield from (Name(value, method) for method in _IMPLICIT)
    for variable, attribute in sorted(outline.attributes):
        if attribute in ("__class__", "__dict__", ""):
            continue
        if variable == "self" and not isinstance(owner, ModuleType):
            yield Name(owner, attribute)
        elif variable == "tokenizer":
            yield Name(None, attribute)
        elif not attribute.startswith("__"):
            yield from (Name(each, attribute) for each in used if attribute in vars(each))


def _label(value: Any) -> str:
    """Of anything but a function that is followed."""
    if type(value) in _SIMPLE or isinstance(value, enum.Enum):
        return ascii(value)
    if type(value) is tuple:
        return f"({', '.join(map(_label, value))})"
    if type(value) is re.Pattern:
        return source.digest(f"{value.pattern} {value.flags}")
    if isinstance(value, ModuleType):
        return value.__name__
    named = value if isinstance(value, type | BuiltinFunctionType) else type(value)
    return _by_name(named.__module__ or "", named.__qualname__)


def _by_name(module: str, name: str) -> str:
    """Other packages may move a function between their modules, or from C to Python."""
    return f"{module.partition('.')[0]}.{name}"
