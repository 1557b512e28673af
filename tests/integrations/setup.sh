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
cp -r "$here/frontend_only" "$dir/"
install --no-deps vllm==0.36.0 "$dir/frontend_only"
install --no-deps --reinstall "$2"

# SGLang has pins of its own, so it gets folders, which its tests put first on the path.
install --no-deps --target "$dir/sglang" sglang==1.0.1 transformers==5.19.0 tokenizers==0.23.2 meteorjson triton
install --no-deps --target "$dir/sglang-0.5" sglang==0.5.23 orjson
