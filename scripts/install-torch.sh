#!/bin/sh
# On Linux, PyTorch's default build brings several GB of CUDA libraries. Without a GPU, try for a
# CPU build: a local wheel that pip knows of, then PyTorch's own index. If both fail, or there is a
# GPU, installing Farzi takes the default build.
python=$1
"$python" -m pip show --quiet torch 2>/dev/null && exit 0
[ "$(uname)" = Linux ] || exit 0
nvidia-smi >/dev/null 2>&1 && exit 0

install() { "$python" -m pip install --quiet --no-deps --no-compile "$@" 'torch>=2.11' 2>/dev/null; }
install --no-index ||
    install --retries 1 --index-url https://download.pytorch.org/whl/cpu ||
    echo "Found no CPU build of PyTorch, so the default one will be installed." >&2
