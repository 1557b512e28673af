"""Native rendering inside transformers' own `apply_chat_template`, whatever that does to the messages.

transformers keeps one compiled template for each source. A source of another type gets one of its own, which only
tokpool's calls reach, and on which tokpool replaces the rendering.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

from tokpool._templates import template
from tokpool._templates.template import DeclinedError, Rendered

# The lists in which the call in progress wants the text and the places of its generation blocks.
_tracked: contextvars.ContextVar[tuple[list[str], list[tuple[int, int]]]] = contextvars.ContextVar("tracked")


class Source(str):
    """A template's source, which compiles to a template that is rendered natively."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


# A new one would have to be hashed again.
_source = functools.lru_cache(64)(Source)


def marked(source: Any) -> Any:
    """`source` as a `Source`, if it has a native form."""
    try:
        native = template.native(source)
    except DeclinedError:
        return source
    own = template.compile_with_jinja(_source(source))
    if own is native.jinja:
        return source
    if "render" not in vars(own):
        _Renderer(native, own).install()
    return _source(source)


def plain(source: Any) -> Any:
    return str(source) if type(source) is Source else source


class _Renderer:
    """Leaves to Jinja2 whatever native code declines."""

    def __init__(self, native: template.Template, compiled: Any) -> None:
        self._native, self._compiled = native, compiled
        environment = compiled.environment
        tracker = next(each for each in environment.extensions.values() if hasattr(each, "activate_tracker"))
        self._track: Callable[..., Any] = tracker.activate_tracker

    def install(self) -> None:
        # `generate` works with either tracker, and `render` marks the work as done.
        self._compiled.generate = self._generate
        self._compiled.environment.activate_tracker = _activate_tracker
        self._compiled.render = self._render

    def _natively(self, args: tuple[Any, ...], variables: dict[str, Any]) -> Rendered | None:
        if args or "messages" not in variables:
            return None
        others = {name: value for name, value in variables.items() if name != "messages"}
        return self._native.render(variables["messages"], others, prepare=False)

    def _render(self, /, *args: Any, **variables: Any) -> Any:
        rendered = self._natively(args, variables)
        return rendered[0] if rendered else self._native.jinja.render(*args, **variables)

    def _generate(self, /, *args: Any, **variables: Any) -> Iterator[str]:
        lists = _tracked.get(None)
        if lists and (rendered := self._natively(args, variables)):
            lists[1].extend(rendered[1])
            yield rendered[0]
            return
        with self._track(*lists) if lists else contextlib.nullcontext():
            yield from type(self._compiled).generate(self._compiled, *args, **variables)


@contextlib.contextmanager
def _activate_tracker(blocks: list[str], places: list[tuple[int, int]]) -> Iterator[None]:
    before = _tracked.set((blocks, places))
    try:
        yield
    finally:
        _tracked.reset(before)
