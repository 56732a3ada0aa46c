#!/bin/sh
# Install uv.lock into .venv, and check that headless rendering works. `make setup` runs this.
# uv finds or downloads the Python of .python-version; PYTHON names another interpreter.
set -eu

[ -z "${PYTHON:-}" ] || export UV_PYTHON="$PYTHON"

# --inexact keeps the packages that a user added.
sync_packages() { "$UV" sync --quiet --frozen --inexact "$@"; }
export_lock() { "$UV" export --quiet --frozen --no-hashes --no-annotate; }
can_render() { .venv/bin/python -c 'import cv2, lpslib.sim; lpslib.sim.require_renderer()'; }

# The lock names PyPI's torch, which brings 5 GB of CUDA on Linux. This installs the same release
# from PyTorch's CPU index instead, and fails if that index cannot be reached.
sync_with_cpu_torch() {
    sync_packages $(export_lock |
        sed -nE 's/^(torch|triton|nvidia-[^=]*|cuda-[^=]*)==.*/--no-install-package \1/p')
    UV_HTTP_RETRIES=1 "$UV" pip install --quiet --python .venv --no-deps --torch-backend cpu \
        "$(export_lock | grep -o '^torch==[^ ]*')+cpu" 2>/dev/null
}

echo "setup: installing the locked packages into .venv"
if [ "$(uname)" != Linux ] || nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    sync_packages
elif ! sync_with_cpu_torch; then
    echo "setup: PyTorch's CPU build is unavailable; taking PyPI's, which also runs on the CPU"
    sync_packages
fi

if ! can_render 2>/dev/null; then
    install_mesa=$(.venv/bin/python -c 'import lpslib.sim.headless as h; print(h.INSTALL_COMMAND)')
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "setup: headless rendering needs Mesa. On Debian or Ubuntu, run: $install_mesa" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive ${install_mesa#sudo } -y -qq --no-install-recommends
    can_render
fi
