"""A chat template's native form, where that is certain to render as Jinja2 does."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from tokpool import _native
from tokpool._fingerprints import check, jinja
from tokpool._fingerprints.graph import Graph
from tokpool._native import Trace

# A template of more characters is not kept, so that the cache stays small.
_LONGEST = 1 << 18

# What transformers appends to a message that is to be continued, to find its end.
CONTINUATION = "CONTINUE_FINAL_MESSAGE_TAG "

# The text, the characters in each `{% generation %}` block, and its trace inside `tracing`.
Rendered = tuple[str, list[tuple[int, int]], Trace | None]


class DeclinedError(Exception):
    """transformers must serve the call, for the reason given."""


class _Verdict:
    """On Jinja2 and on how transformers sets it up. It is taken again when one of their functions is replaced."""

    def __init__(self) -> None:
        graph = Graph(object)
        self.why_not_native = jinja.why_not_native(graph)
        self.bindings = graph.bindings()


_verdict = check.cached(_Verdict)


def why_not_native() -> str | None:
    """Why no template is rendered natively."""
    if not _native.native_templates():
        return "native_templates is off"
    return _verdict().why_not_native


def compile_with_jinja(source: str) -> Any:
    """As transformers does, from its cache."""
    module, name = jinja.compiler()
    return getattr(module, name)(source)


class Template:
    def __init__(self, source: str) -> None:
        # It imports Jinja2's private modules, which by now are known.
        from tokpool._templates import lowering

        # Compiling finds errors that parsing does not.
        self.source, self.jinja = source, compile_with_jinja(source)
        environment = self.jinja.environment
        tree = environment.parse(source)
        program, self._time_formats = lowering.lower(tree)
        self._native = _native.ChatTemplate(program)
        self._module = jinja.compiler().owner

        # A program may replace these in transformers' environment at any time.
        graph, entries = Graph(object), list[Any]()
        self.unknown: list[str] = []
        for kind, names in lowering.reachable_names(tree, environment).items():
            table = getattr(environment, kind)
            entries.append((table, [(name, table[name]) for name in names], []))
            self.unknown += [
                f"{kind}[{name}]" for name in names if not jinja.knows_entry(graph, kind, name, table[name])
            ]
        self.bindings = _native.Bindings([object], [], entries)

    def render(self, messages: Any, variables: dict[str, Any], *, prepare: bool) -> Rendered | None:
        """None if Jinja2 must do it. With `prepare`, the messages are first prepared as transformers prepares them."""
        times = {}
        for format in self._time_formats:
            # Without its time, a render that reaches this format is left to Jinja2.
            with contextlib.suppress(ValueError):
                times[format] = self._module.datetime.now().strftime(format)  # type: ignore[union-attr]
        traces = _traces.get(None)
        rendered = self._native.render(messages, variables, times, prepare, traces is not None)
        if rendered and rendered[2] and traces is not None:
            traces.append(rendered[2])
        return rendered


_traces: contextvars.ContextVar[list[Trace]] = contextvars.ContextVar("traces")


@contextlib.contextmanager
def tracing() -> Iterator[list[Trace]]:
    """The native renders inside the block, whichever code of transformers' or a subclass's leads to them."""
    traces: list[Trace] = []
    before = _traces.set(traces)
    try:
        yield traces
    finally:
        _traces.reset(before)


def without_continuation(text: str) -> str:
    """A template that trims the tag's space would have trimmed the content's."""
    end = text.rindex(CONTINUATION.strip())
    return text[:end] if text.startswith(CONTINUATION, end) else text[:end].rstrip()


@check.cached
def _compiled(source: str) -> Template | None:
    from jinja2 import TemplateError

    try:
        return Template(source)
    except (TemplateError, ValueError, SyntaxError, RecursionError):
        return None


def native(source: Any) -> Template:
    if reason := why_not_native():
        raise DeclinedError(reason)
    template = _compiled(source) if type(source) is str and len(source) <= _LONGEST else None
    if template is None:
        raise DeclinedError("the template has an error, or no native form")
    if template.unknown:
        raise DeclinedError(f"tokpool does not know this version of {template.unknown[0]}")
    return template
