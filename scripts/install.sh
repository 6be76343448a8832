#!/bin/sh
# Installs this checkout, with its development tools, into the environment of the Python given.
set -e
python=$1
sh scripts/install-torch.sh "$python"

# uv is several times quicker than pip, but does not read pip's settings. So pip does the work if
# it has been given an index of its own, or if uv fails.
pip() { "$python" -m pip install --quiet --no-compile --constraint constraints.txt "$@"; }
uv() { "$python" -m uv pip install --quiet --python "$python" --constraint constraints.txt "$@"; }
if "$python" -m pip config list | grep -q '\.index-url='; then
    pip --editable '.[dev]'
else
    { pip uv && uv --editable '.[dev]'; } || pip --editable '.[dev]'
fi

# Compile on every core. Some packages hold files that are not meant to compile.
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
"$python" -m compileall -qq -j 0 -x '/(tests?|testing|rllib)/' "$packages" || true
