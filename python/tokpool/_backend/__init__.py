"""All that touches the tokenizers package."""
