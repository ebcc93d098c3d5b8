#!/usr/bin/env bash
# Installs what is missing, builds ./pretrain_loader, and runs it on 8 ranks.
#
#   ./setup.sh [flags for pretrain_loader]
set -euo pipefail
cd "$(dirname "$0")"
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

has() { command -v "$1" >/dev/null; }

has_libclang() {
    [[ ${LIBCLANG_PATH:-} ]] && return
    for pattern in /usr/lib/llvm*/lib /usr/lib64 /usr/lib /usr/local/lib; do
        compgen -G "$pattern/libclang.so*" >/dev/null && return
    done
    has llvm-config && compgen -G "$(llvm-config --libdir)/libclang.so*" >/dev/null
}

packages=()
has cc || packages+=(build-essential)
has "${MPICC:-mpicc}" && has "${MPIRUN:-mpirun}" || packages+=(libopenmpi-dev openmpi-bin)
has_libclang || packages+=(libclang-dev)
has cargo || has curl || packages+=(curl ca-certificates)

if ((${#packages[@]})); then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    if ! has apt-get || { ((EUID != 0)) && ! { has sudo && sudo -v; }; }; then
        cat >&2 <<EOF
setup.sh: cannot install what is missing (by its Debian names: ${packages[*]}).
It needs a C compiler, an MPI with mpicc and mpirun, and libclang. Get them, then run it again:
  on a cluster    module load gcc openmpi llvm    (names vary: see "module avail")
                  and set LIBCLANG_PATH to the folder that holds libclang.so
  Fedora, RHEL    dnf install gcc openmpi-devel clang-devel && module load mpi
  Debian, Ubuntu  apt-get install ${packages[*]}
For one process with no MPI: cargo build --release --no-default-features --features cli
EOF
        exit 1
    fi
    echo "setup.sh: installing ${packages[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

if ! has cargo; then
    # The distributions' own Rust is too old.
    echo "setup.sh: installing Rust with rustup; open a new shell afterwards to use cargo" >&2
    curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y
fi

echo "setup.sh: building" >&2
cargo build --release --locked
install "${CARGO_TARGET_DIR:-target}/release/pretrain_loader" pretrain_loader

launch=("${MPIRUN:-mpirun}" -n 8)
# Open MPI refuses root, and more ranks than cores, unless it is told not to.
if [[ $("${launch[0]}" --version 2>&1) == *Open* ]]; then
    launch+=(--oversubscribe)
    ((EUID != 0)) || launch+=(--allow-run-as-root)
fi
echo "setup.sh: running ${launch[*]} ./pretrain_loader $*" >&2
exec "${launch[@]}" ./pretrain_loader "$@"
