"""Tokenizers that run on tiktoken, such as Kimi's and Mistral's: their own classes, over tokpool's engine."""
