#!/usr/bin/env bash
# Everything that the Python package must pass, on a Debian or Ubuntu machine after ./setup.sh.
#
#   python/ci.sh [environment] [wheel] [check] [pythons] [parallel]    by default all, in that order
#
# `pythons` tests on the oldest and the newest Python, and `parallel` inside torchtitan and Megatron.
# Both need micromamba, and the second 7 GB of disk for PyPI's torch.
#
# PYTHON_ENV       a folder in which to keep the tests' environment and the wheel between runs
# PRETRAIN_LOADER  the binary to compare with; by default it is built
# README           the file whose first Python example must run; by default README.md
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
env=${PYTHON_ENV:-$scratch/env}
# All builds share their dependencies, even that of pip's own clone.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
# Compiling the trainers again in each process would take longer than the tests.
unset PYTHONDONTWRITEBYTECODE

section() { printf '\n== Python: %s (at %d s)\n' "$1" "$SECONDS"; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

need_packages() {
    if ! dpkg -s "$@" &>/dev/null; then
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "$@" >/dev/null
    fi
}

make_environment() {
    section "the tests' environment"
    if [[ -x $env/bin/python ]]; then
        echo "using $env"
    elif command -v micromamba >/dev/null; then
        # PyPI's own torch is a CUDA build of several GB.
        micromamba create --yes --quiet --prefix "$env" -c conda-forge python=3.11 pytorch-cpu pip
    else
        need_packages python3-venv
        python3 -m venv "$env"
    fi
    "$env/bin/pip" install 'pip>=25.1'
    "$env/bin/pip" install --no-compile --group python/pyproject.toml:test
}

# Makes an environment with this Python in it, unless it is there, and installs into it.
install_for() {
    local prefix=$env/python-$1
    if [[ ! -x $prefix/bin/python ]]; then
        micromamba create --yes --quiet --prefix "$prefix" -c conda-forge "python=$1" pip
    fi
    "$prefix/bin/pip" install --no-compile pytest pytest-timeout "${@:2}"
    "$prefix/bin/pip" install --force-reinstall --no-deps "$(the_wheel)"
}

the_wheel() { echo "$env"/wheel/pretrain_loader-*-cp310-abi3-*.whl; }
the_wheel_from_the_archive() { echo "$env"/archive/pretrain_loader-*-cp310-abi3-*.whl; }

# Builds into the folder $1 from the source $2. The dev profile has the dependencies of `cargo test`,
# and checks for overflow.
build_wheel() {
    MPICC=/no/mpicc "$env/bin/pip" wheel --no-deps --no-cache-dir --wheel-dir "$1" \
        --config-settings build-args='--locked --profile dev' "$2"
}

make_wheel() {
    section "the wheel, from a git URL, with no MPI"
    need_packages git
    # A repository of its own, so that changes that are not yet committed are tested too.
    local snapshot=(git --git-dir "$scratch/snapshot.git" --work-tree .)
    git init --quiet --bare "$scratch/snapshot.git"
    "${snapshot[@]}" add --all
    "${snapshot[@]}" -c user.name=ci -c user.email=ci@localhost commit --quiet --message snapshot

    rm -rf "$env/wheel" "$env/archive"
    build_wheel "$env/wheel" "git+file://$scratch/snapshot.git#subdirectory=python"
    cargo clippy --locked --package pretrain_loader_python -- -D warnings

    section "the wheel, from its source archive"
    (cd python && "$env/bin/maturin" sdist --out "$env/archive")
    build_wheel "$env/archive" "$env"/archive/*.tar.gz
}

need_binary() {
    if [[ ! ${PRETRAIN_LOADER:-} ]]; then
        cargo build --locked
        export PRETRAIN_LOADER=$CARGO_TARGET_DIR/debug/pretrain_loader
    fi
}

check() {
    "$env/bin/pip" install --force-reinstall --no-deps "$(the_wheel)"
    "$env/bin/pip" install --no-compile "$(the_wheel)[accelerate,huggingface,lightning]"

    section "lints"
    "$env/bin/ruff" check python
    "$env/bin/ruff" format --check python
    (cd python && "$env/bin/mypy")
    (cd "$scratch" && "$env/bin/python" -m mypy.stubtest pretrain_loader._native)

    section "tests"
    need_packages slurmctld slurmd slurm-client munge
    need_binary
    "$env/bin/pytest" --quiet --durations 10 python --ignore python/tests/parallel_trainers

    section "the README's example, installed from the source archive, with no MPI and no torch"
    awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' \
        "${README:-README.md}" >"$scratch/example.py"
    if ! grep -q pretrain_loader "$scratch/example.py"; then
        echo "the README has no example" >&2
        exit 1
    fi
    local fresh=$scratch/fresh libraries
    "$env/bin/python" -m venv "$fresh"
    "$fresh/bin/pip" install --no-compile "$(the_wheel_from_the_archive)"
    libraries=$(readelf --dynamic "$fresh"/lib/*/site-packages/pretrain_loader/_native.abi3.so)
    [[ $libraries == *libc.so* && $libraries != *libmpi* ]]
    (cd "$fresh" && timeout 120 env -i PATH="$fresh/bin" python "$scratch/example.py")
}

check_pythons() {
    need_binary
    for version in 3.10 3.15; do
        section "on Python $version, with NumPy alone"
        install_for "$version" "$(the_wheel)"
        "$env/python-$version/bin/python" -m compileall -q python/pretrain_loader python/examples
        "$env/python-$version/bin/pytest" --quiet python/tests/test_{loader,process}.py
    done
}

check_parallel_trainers() {
    section "torchtitan and Megatron"
    # torchtitan 0.4 mends this one release of torch. Under Python 3.13 that cannot load a checkpoint.
    install_for 3.12 "$(the_wheel)[megatron,torchtitan]" torch==2.15.0
    "$env/python-3.12/bin/pytest" --quiet --durations 5 python/tests/parallel_trainers
}

(($#)) || set -- environment wheel check pythons parallel
for stage in "$@"; do
    case $stage in
    environment) make_environment ;;
    wheel) make_wheel ;;
    check) check ;;
    pythons) check_pythons ;;
    parallel) check_parallel_trainers ;;
    *)
        echo "usage: python/ci.sh [environment] [wheel] [check] [pythons] [parallel]" >&2
        exit 2
        ;;
    esac
done
