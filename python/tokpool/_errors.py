"""Ordinary exceptions, with their cause named."""

from typing import NoReturn


class CommandError(Exception):
    """The command cannot go on, and exits with 2. The message has the place and the cause."""


def is_panic(error: BaseException) -> bool:
    return type(error).__name__ == "PanicException"


def reraise(error: BaseException) -> NoReturn:
    """Raise `error` again, or a ValueError if it is a Rust panic, which `except Exception` misses."""
    if is_panic(error):
        raise ValueError(f"the tokenizer's pipeline cannot process this: {error}") from None
    raise error


def prefix(error: BaseException, place: str) -> None:
    """Put `place` before the message, keeping the exception's type."""
    if isinstance(error, UnicodeDecodeError | UnicodeEncodeError):
        error.reason = f"{error.reason} ({place})"
    elif isinstance(error, OSError) and error.strerror:
        error.strerror = f"{place}: {error.strerror}"
    else:
        error.args = (f"{place}: {error}",)
