"""`apply_chat_template`, with native rendering wherever that is certain to give transformers' result."""

import contextlib
import functools
import inspect
import operator
import re
from typing import Any, NamedTuple

import jinja2
import transformers
from jinja2.sandbox import ImmutableSandboxedEnvironment
from transformers import tokenization_utils_base
from transformers.utils import chat_template_utils

from tokpool import _lowering, _native
from tokpool._encodings import Encodings

# Releases prepare messages differently, and the lowering uses Jinja2's private modules.
TESTED = transformers.__version__ in ("5.25.1", "5.27.1") and jinja2.__version__ == "3.1.6"
# A template of more characters is not kept, so that the cache stays small.
_LONGEST = 1 << 18
_SEQUENCES = (list, tuple)
_TAG = "CONTINUE_FINAL_MESSAGE_TAG "
# Keywords that collide with arguments of transformers' own functions.
_RESERVED = frozenset({"messages", "conversations", "compiled_template", "self"})
# What native rendering stands in for.
_REPLACED = {
    tokenization_utils_base: "render_jinja_template _normalize_chat_messages",
    chat_template_utils: """render_jinja_template _compile_jinja_template _cached_compile_jinja_template
        _render_with_assistant_indices _plain_template_data _alias_reasoning_fields _message_objects_to_dicts json""",
    jinja2.Template: "render generate",
    ImmutableSandboxedEnvironment: "call getattr getitem is_safe_attribute is_safe_callable",
}
_STOCK_MODULES = ("jinja2.", "transformers.", "markupsafe", "builtins", "_operator")
_GETTERS = [operator.attrgetter(*names.split()) for names in _REPLACED.values()]


class DeclinedError(Exception):
    """transformers must serve the call, for the reason given."""


class _Compiled(NamedTuple):
    native: _native.ChatTemplate
    time_formats: set[str]
    has_generation_blocks: bool
    # The filters, tests and globals that it can reach, which a program may replace in transformers' environment.
    tables: tuple[dict[str, Any], ...]
    names: tuple[str, ...]
    entries: list[Any]


def _is_stock(function: Any) -> bool:
    """By where it was defined. A wrapper has globals of its own, but for `lru_cache`, which has none."""
    if inspect.ismodule(function):
        return function.__name__ == "json"
    if type(function) is type(_compile):
        function = function.__wrapped__
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return inspect.isfunction(function) and (module == chat_template_utils.__name__ or module.startswith("jinja2."))


_last_unpatched: list[Any] = []


def _is_patched() -> bool:
    found = list(map(operator.call, _GETTERS, _REPLACED))
    if found != _last_unpatched:
        if not all(_is_stock(function) for functions in found for function in functions):
            return True
        _last_unpatched[:] = found
    return False


@functools.lru_cache(64)
def _compile(source: str) -> _Compiled | None:
    try:
        # Compiling finds errors that parsing does not.
        environment = chat_template_utils._compile_jinja_template(source).environment
        tree = environment.parse(source)
        program, time_formats = _lowering.lower(tree)
        native = _native.ChatTemplate(program)
    except Exception:
        return None
    functions = (*environment.filters.values(), *environment.tests.values())
    if not all(str(getattr(function, "__module__", "")).startswith(_STOCK_MODULES) for function in functions):
        return None
    marked = bool(re.search(r"\{%-?\s*generation\s*-?%\}", source))
    reached, computes_names = _lowering.reachable_names(tree)
    callables = (environment.filters, environment.tests)
    places = [(table, name) for table in callables for name in table if name in reached or computes_names]
    places += [(environment.globals, name) for name in environment.globals if name in reached]
    tables, names = tuple(table for table, _ in places), tuple(name for _, name in places)
    return _Compiled(native, time_formats, marked, tables, names, list(map(dict.get, tables, names)))


def _template(source: Any) -> _Compiled:
    if not TESTED:
        raise DeclinedError("this release of transformers or Jinja2 has not been tested")
    if not _native.native_templates():
        raise DeclinedError("native_templates is off")
    if _is_patched():
        raise DeclinedError("a rendering function is patched")
    compiled = _compile(source) if type(source) is str and len(source) <= _LONGEST else None
    if compiled is None or list(map(dict.get, compiled.tables, compiled.names)) != compiled.entries:
        raise DeclinedError("the template has an error, or no native form")
    return compiled


def apply(
    tokenizer: Any,
    /,
    conversation: Any = None,
    tools: Any = None,
    documents: Any = None,
    chat_template: Any = None,
    add_generation_prompt: Any = False,
    continue_final_message: Any = False,
    tokenize: Any = True,
    *later: Any,
    sanitize_control_tokens: Any = None,
    padding: Any = False,
    truncation: Any = False,
    max_length: Any = None,
    return_tensors: Any = None,
    return_dict: Any = True,
    return_assistant_tokens_mask: Any = False,
    tokenizer_kwargs: Any = None,
    **kwargs: Any,
) -> Any:
    masks = return_assistant_tokens_mask
    if sanitize_control_tokens is None:
        sanitize_control_tokens = tokenize and not masks and getattr(tokenizer, "sanitize_control_tokens", False)
    usual = (
        type(conversation) in _SEQUENCES
        and conversation
        and not (later or sanitize_control_tokens)
        and (tools is None or _are_dicts(tools))
        and (documents is None or _are_dicts(documents))
        and (
            continue_final_message is False or (continue_final_message is True and not (add_generation_prompt or masks))
        )
        and (not masks or (tokenize and return_dict and not tokenizer_kwargs))
        and _RESERVED.isdisjoint(kwargs)
    )
    if not usual:
        raise DeclinedError("its arguments have no native form")
    source = tokenizer.get_chat_template(chat_template, tools)
    template = _template(source)
    if masks and not template.has_generation_blocks:
        raise DeclinedError("the template has no generation block")

    given = tokenizer.special_tokens_map
    given.update(kwargs, tools=tools, documents=documents, add_generation_prompt=add_generation_prompt)
    if type(tools) is tuple:
        given["tools"] = list(tools)
    render = functools.partial(_continuing, source) if continue_final_message else _render
    if batched := isinstance(conversation[0], _SEQUENCES):
        texts, generations = zip(*(render(template, given, messages) for messages in conversation), strict=True)
        text: Any = list(texts)
    else:
        text, blocks = render(template, given, conversation)
        generations = (blocks,)
    if not tokenize:
        return text
    options = {"padding": padding, "truncation": truncation, "max_length": max_length, "return_tensors": return_tensors}
    out = tokenizer(
        text,
        add_special_tokens=False,
        sanitize_control_tokens=sanitize_control_tokens,
        **options,
        **tokenizer_kwargs or {},
    )
    if masks:
        if type(out.encodings) is not Encodings:
            raise DeclinedError("its text is not encoded natively")
        rows = [out.encodings.rows[index].assistant_mask(blocks) for index, blocks in enumerate(generations)]
        out["assistant_masks"] = rows if batched or return_tensors else rows[0]
        if return_tensors:
            out.convert_to_tensors(tensor_type=return_tensors)
    return out if return_dict else out["input_ids"]


def _are_dicts(values: Any) -> bool:
    return type(values) in _SEQUENCES and all(type(value) is dict for value in values)


def _render(template: _Compiled, given: dict[str, Any], messages: Any) -> tuple[str, Any]:
    times = {}
    for format in template.time_formats:
        # Without its time, a render that reaches this format is left to transformers.
        with contextlib.suppress(ValueError):
            times[format] = chat_template_utils.datetime.now().strftime(format)
    rendered = template.native.render(messages, given, times)
    if rendered is None:
        raise DeclinedError("the template raised, ran long, or met what has no native form")
    return rendered


def _continuing(source: str, template: _Compiled, given: dict[str, Any], messages: Any) -> tuple[str, Any]:
    """The text up to the end of the last message's content, which a tag marks."""
    content = messages[-1].get("content") if messages and _are_dicts(messages) else None
    if type(content) is not str or "content" not in source:
        raise DeclinedError("the final message is not plain text")
    text, generations = _render(template, given, [*messages[:-1], messages[-1] | {"content": content + _TAG}])
    end = text.rfind(_TAG.strip())
    if end < 0 or content.strip() not in text:
        raise DeclinedError("the template drops the final message")
    # A template that trims the tag's space would have trimmed the content's.
    return text[:end] if text.startswith(_TAG, end) else text[:end].rstrip(), generations
