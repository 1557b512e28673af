"""What tokpool does for a tokenizer, and what it leaves to others."""

from typing import Any, Literal, NotRequired, TypedDict, cast

from tokpool import _native
from tokpool._shim.interface import Tokenizer
from tokpool._state import is_pooled


class Info(TypedDict):
    """A tokenizer that is not tokpool's has only the first two."""

    path: Literal["fast", "general", "python", "tiktoken", "transformers"]
    reason: str
    native_calls: NotRequired[bool]
    native_decoding: NotRequired[bool]
    native_templates: NotRequired[bool]
    slow_calls: NotRequired[dict[str, int]]
    texts_encoded: NotRequired[int]
    tokens_encoded: NotRequired[int]
    tokens_decoded: NotRequired[int]
    word_cache_bytes: NotRequired[int]
    chat_cache_bytes: NotRequired[int]
    chat_cache_capacity: NotRequired[int]
    turns_reused: NotRequired[int]
    batch_threads: NotRequired[int]


def info(tokenizer: object) -> Info:
    """Which path a tokenizer takes and why, with the sizes of its caches."""
    if not isinstance(tokenizer, Tokenizer):
        return {"path": "transformers", "reason": "it is not a tokpool tokenizer"}
    return cast(Info, _describe(tokenizer))


def _describe(tokenizer: Any) -> dict[str, Any]:
    if not is_pooled(tokenizer):
        from tokpool._tiktoken import tokenizer as ranked

        renders = tokenizer.chat_template is not None and not _why_jinja_renders(tokenizer)
        return ranked.describe(tokenizer) | {"native_templates": renders}
    plan = _native.plan(tokenizer)
    found: dict[str, Any] = plan.engine.info()
    if fault := plan.snapshot.engine_fault:
        found |= {"path": "python", "reason": fault}
    found |= plan.shared.counts.totals()
    return found | {
        "native_calls": plan.reasons.keys().isdisjoint(("__call__", "encode")),
        "native_decoding": plan.engine.has_decoding_table and "batch_decode" not in plan.reasons,
        "native_templates": not _why_jinja_renders(tokenizer),
        "chat_cache_capacity": found["chat_cache_capacity"] if _native.settings()["chat_cache"] else 0,
        "slow_calls": plan.shared.counts.slow_calls(),
        "batch_threads": _native.batch_threads(),
    }


def not_native(tokenizer: Any) -> list[str]:
    """A sentence for each kind of work that runs others' code."""
    if not is_pooled(tokenizer):
        from tokpool._tiktoken import tokenizer as ranked

        return ranked.not_native(tokenizer)
    plan, methods = _native.plan(tokenizer), dict[str, list[str]]()
    for method, reason in plan.reasons.items():
        if not method.startswith("_") or method == "__call__":
            methods.setdefault(reason, []).append(method)
    found = [f"transformers' own code runs for {', '.join(names)}: {reason}" for reason, names in methods.items()]
    if tokenizer.chat_template is None:
        return found
    if reason := plan.code_check.why_unknown("apply_chat_template"):
        found.append(f"transformers' own code prepares chats: {reason}")
    if why := _why_jinja_renders(tokenizer):
        found.append(f"Jinja2 renders chats: {why}")
    return found


def _why_jinja_renders(tokenizer: Any) -> str | None:
    from tokpool._templates import template

    own = tokenizer.chat_template
    try:
        for source in own.values() if isinstance(own, dict) else [own] * (own is not None):
            template.native(source)
    except template.DeclinedError as declined:
        return str(declined)
    return template.why_not_native()
