"""`vllm serve MODEL --tokenizer-mode tokpool`."""

MODE = "tokpool"


def register() -> None:
    """vLLM calls this in each of its processes. It names the mode, and loads nothing of it."""
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers.registry import TokenizerRegistry

    if MODE not in TokenizerRegistry.tokenizers:
        TokenizerRegistry.register(MODE, "tokpool.integrations._vllm_mode", "Loader")
        RENDERER_REGISTRY.register(MODE, "tokpool.integrations._vllm_mode", "renderer")
