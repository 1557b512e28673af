"""What calls read, and all that touches the tokenizers package."""


def is_pooled(tokenizer: object) -> bool:
    """Whether it is tokpool's, and not of the kind that runs on tiktoken."""
    return hasattr(type(tokenizer), "_tokpool_dispatchers")
