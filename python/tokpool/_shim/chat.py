"""`apply_chat_template`: wholly native where transformers' preparation of messages is known, else through `hook`."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tokpool import _native
from tokpool._shim.encodings import Encodings
from tokpool._templates import hook
from tokpool._templates import template as templates
from tokpool._templates import tools as functions
from tokpool._templates.sanitizing import Sanitizer, refuse_if_ignored
from tokpool._templates.template import CONTINUATION, DeclinedError, Rendered, Template

_SEQUENCES = (list, tuple)
_GENERATION = re.compile(r"\{%-?\s*generation\s*-?%\}")
# Keywords that collide with arguments of transformers' own functions.
_RESERVED = frozenset({"messages", "conversations", "compiled_template", "self"})


def natively(tokenizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    """The result, or None if transformers' own method must run."""
    refuse_if_ignored(tokenizer, kwargs or {})
    plan = _native.plan(tokenizer)
    before = tokenizer.chat_template
    try:
        result = known(tokenizer, plan.code_check.why_unknown, *args, **kwargs or {})
    except DeclinedError as declined:
        plan.shared.counts.count_slow_call("apply_chat_template", str(declined))
        return None
    # The template, the special tokens and the vocabulary are read one after the other, and must be of one moment.
    is_of_one_moment = _native.is_inside(tokenizer) or (
        tokenizer.chat_template is before and _native.plan(tokenizer) is plan
    )
    return result if is_of_one_moment else None


def choosing_template(get_chat_template: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Where transformers' own method asks for the template, it gets one that is rendered natively."""
    source = get_chat_template(*args, **kwargs)
    return hook.marked(source) if _native.is_in_call(tokenizer) else source


def known(
    tokenizer: Any,
    why_unknown: Callable[[str], str | None],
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
    """What transformers' known code gives, or DeclinedError."""
    masks = return_assistant_tokens_mask
    if sanitize_control_tokens is None:
        sanitize_control_tokens = tokenize and not masks and getattr(tokenizer, "sanitize_control_tokens", False)
    if reason := why_unknown("sanitizing" if sanitize_control_tokens else "apply_chat_template"):
        raise DeclinedError(reason)
    if type(conversation) is np.ndarray and conversation.ndim == 1 and _are_dicts(listed := conversation.tolist()):
        conversation = listed
    is_one_chat_or_batch = type(conversation) in _SEQUENCES and conversation and not later
    has_usual_data = (tools is None or functions.are_usual(tools)) and (documents is None or _are_dicts(documents))
    has_usual_keywords = (tokenizer_kwargs is None or type(tokenizer_kwargs) is dict) and _RESERVED.isdisjoint(kwargs)
    # transformers refuses these, or treats them in ways of its own.
    is_odd_mix = (
        type(continue_final_message) is not bool
        or (sanitize_control_tokens and (masks or not tokenize))
        or (continue_final_message and (add_generation_prompt or masks))
        or (masks and (tokenizer_kwargs or not (tokenize and return_dict)))
    )
    if is_odd_mix or not (is_one_chat_or_batch and has_usual_data and has_usual_keywords):
        raise DeclinedError("its arguments have no native form")
    own = tokenizer.chat_template
    source = own if chat_template is None else chat_template
    if type(source) is not str or isinstance(own, dict) or why_unknown("get_chat_template"):
        source = hook.plain(tokenizer.get_chat_template(chat_template, tools))
    template = templates.native(source)
    if masks and not _GENERATION.search(source):
        raise DeclinedError("the template has no generation block")

    sanitizer = Sanitizer.of(tokenizer, source) if sanitize_control_tokens else None
    if sanitizer:
        conversation, tools, documents, kwargs = sanitizer.mark([conversation, tools, documents, kwargs])

    given = tokenizer.special_tokens_map
    given |= kwargs
    given["tools"] = None if tools is None else list(map(functions.schema, tools))
    given["documents"], given["add_generation_prompt"] = documents, add_generation_prompt
    render = _continuing if continue_final_message else _render
    if batched := isinstance(conversation[0], _SEQUENCES):
        texts, generations, _ = zip(*map(functools.partial(render, template, given), conversation), strict=True)
        text: Any = list(texts)
    else:
        text, blocks, _ = render(template, given, conversation)
        generations = (blocks,)
    if not tokenize:
        return text
    options = {"padding": padding, "truncation": truncation, "max_length": max_length, "return_tensors": return_tensors}
    is_bare = (
        not (batched or tokenizer_kwargs) and padding is truncation is False and max_length is return_tensors is None
    )
    out = sanitizer.encode(tokenizer, text) if sanitizer and is_bare else None
    if out is None:
        options |= {"add_special_tokens": False, "sanitize_control_tokens": sanitize_control_tokens}
        out = tokenizer(text, **options, **tokenizer_kwargs or {})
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


def _render(template: Template, given: dict[str, Any], messages: Any) -> Rendered:
    if rendered := template.render(messages, given, prepare=True):
        return rendered
    raise DeclinedError("the template raised, ran long, or met what has no native form")


def _continuing(template: Template, given: dict[str, Any], messages: Any) -> Rendered:
    """The text up to the end of the last message's content, which a tag marks."""
    content = messages[-1].get("content") if messages and _are_dicts(messages) else None
    if type(content) is not str or "content" not in template.source:
        raise DeclinedError("the final message is not plain text")
    text = _render(template, given, [*messages[:-1], messages[-1] | {"content": content + CONTINUATION}])[0]
    if CONTINUATION.strip() not in text or content.strip() not in text:
        raise DeclinedError("the template drops the final message")
    return templates.without_continuation(text), [], None
