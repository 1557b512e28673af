#!/usr/bin/env bash
# Installs tokpool's real consumers into DIR (3 GB), with a CPU build of torch. Needs micromamba.
# usage: setup.sh DIR WHEEL_OR_CHECKOUT
set -euo pipefail
dir=$(realpath -m "$1") here=$(cd "$(dirname "$0")" && pwd)

if [ ! -x "$dir/bin/python" ]; then
  micromamba create -q -y -p "$dir" -c conda-forge python=3.11 'pytorch=2.13.0=cpu_mkl*' 'torchvision=0.28.0=cpu*' pip
fi
"$dir/bin/python" -m pip install -q --root-user-action=ignore uv
install() { UV_SYSTEM_CERTS=1 "$dir/bin/python" -m uv pip install -q -p "$dir/bin/python" "$@"; }

echo 'triton; sys_platform == "none"' > "$dir/without-triton.txt"
install -r "$here/requirements.txt" --override "$dir/without-triton.txt"
cp -r "$here/stand_ins" "$dir/"
install --no-deps --reinstall-package vllm-frontend-only vllm==0.36.0 "$dir/stand_ins"
install --no-deps --reinstall "$2"

# SGLang has pins of its own, so it gets folders, which its tests put first on the path.
install --no-deps --target "$dir/sglang" sglang==1.0.1 transformers==5.19.0 tokenizers==0.23.2 meteorjson triton \
  compressed-tensors==0.18.0 gguf
cp "$here/stand_ins/sgl_kernel.py" "$dir/sglang"
install --no-deps --target "$dir/sglang-0.5" sglang==0.5.23 orjson

# The real servers run without a network.
HF_HUB_DISABLE_TELEMETRY=1 "$dir/bin/python" -c 'import huggingface_hub as hub
hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["model.safetensors", "*config.json", "tokenizer.json"])'
