#!/usr/bin/env bash
# Everything that the Python package must pass, on a Debian or Ubuntu machine after ./setup.sh.
#
# PYTHON_ENV  a folder in which to keep the tests' environment between runs
# README      the file whose first Python example must run; by default README.md
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
env=${PYTHON_ENV:-$scratch/env}
# All builds share their dependencies, even that of pip's own clone.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1

section() { printf '\n== Python: %s (at %d s)\n' "$1" "$SECONDS"; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

section "what the tests need"
packages=(slurmctld slurmd slurm-client munge git python3-venv)
if ! dpkg -s "${packages[@]}" &>/dev/null; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi
if [[ -x $env/bin/python ]]; then
    echo "using $env"
elif command -v micromamba >/dev/null; then
    # PyPI's own torch is a CUDA build of several GB.
    micromamba create --yes --quiet --prefix "$env" -c conda-forge python=3.11 pytorch-cpu pip
else
    python3 -m venv "$env"
fi
"$env/bin/pip" install 'pip>=25.1'
"$env/bin/pip" install --no-compile --group python/pyproject.toml:test

section "the wheel"
"$env/bin/pip" wheel --no-deps --wheel-dir "$scratch" --config-settings build-args=--locked ./python
wheel=$(echo "$scratch"/pretrain_loader-*-cp310-abi3-*.whl)
"$env/bin/pip" install --force-reinstall --no-deps "$wheel"

section "lints"
cargo clippy --locked --package pretrain_loader_python -- -D warnings
"$env/bin/ruff" check python
"$env/bin/ruff" format --check python
(cd python && "$env/bin/mypy")
(cd "$scratch" && "$env/bin/python" -m mypy.stubtest pretrain_loader._native)

section "tests"
cargo build --locked
PRETRAIN_LOADER=$CARGO_TARGET_DIR/debug/pretrain_loader "$env/bin/pytest" --quiet python

section "the README's example, from the wheel and from a git URL, with no MPI and no torch"
awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' "${README:-README.md}" \
    >"$scratch/example.py"
grep -q pretrain_loader "$scratch/example.py" || { echo "the README has no example" >&2 && exit 1; }
for source in "$wheel" "git+file://$PWD@$(git rev-parse HEAD)#subdirectory=python"; do
    fresh=$(mktemp -d -p "$scratch")
    "$env/bin/python" -m venv "$fresh"
    MPICC=/no/mpicc "$fresh/bin/pip" install --no-compile "$source"
    needed=$(readelf --dynamic "$fresh"/lib/*/site-packages/pretrain_loader/_native.abi3.so)
    [[ $needed == *libc.so* && $needed != *libmpi* ]]
    (cd "$fresh" && timeout 120 env -i PATH="$fresh/bin" python "$scratch/example.py")
done
