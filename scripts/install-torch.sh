#!/bin/sh
# On Linux, PyTorch's default build brings several GB of CUDA 13 libraries, which need a driver of
# version 580 and a card of capability 7.5. For an older one, this takes a CUDA 12 build. Without a
# GPU it tries for a CPU build: a local wheel that pip knows of, then PyTorch's own index. If it
# installs nothing, installing Farzi takes the default build.
python=$1
"$python" -m pip show --quiet torch 2>/dev/null && exit 0
[ "$(uname)" = Linux ] || exit 0

install() { "$python" -m pip install --quiet --no-compile "$@" 'torch>=2.11' 2>/dev/null; }
build() { name=$1 && shift && install "$@" --retries 1 --index-url "https://download.pytorch.org/whl/$name"; }
ask() { nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.' | sort -n | head -n 1; }

driver=$(ask driver_version | cut -d. -f1)
if [ -n "$driver" ]; then
    capability=$(ask compute_cap | tr -d .)
    [ "$driver" -ge 580 ] && [ "${capability:-75}" -ge 75 ] && exit 0
    [ "$driver" -ge 570 ] && [ "${capability:-0}" -ge 75 ] && build cu128 && exit 0
    [ "$driver" -ge 525 ] && build cu126 && exit 0
    echo "Found no build of PyTorch for this card and its driver, $driver, so Farzi will use the CPU. Update the driver to 580 or later." >&2
fi
install --no-deps --no-index || build cpu --no-deps ||
    echo "Found no CPU build of PyTorch, so the default one will be installed." >&2
