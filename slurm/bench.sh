#!/usr/bin/env bash
# Times pretrain_loader on every rank of the job, with the work of the project's own benchmark.
#
#   sbatch [sbatch options] slurm/bench.sh [flags for pretrain_loader bench]
#
# With no --data-path it reads a generated corpus, which tests the nodes but not the file system.
# Flags override the benchmark's batch sizes, and a --config replaces them.
#
# COMPARE          a scratch folder on a disk. If it is set, the first node then runs benches/run,
#                  which installs the peers there and writes its table and chart to COMPARE/figures
# PRETRAIN_LOADER  and LAUNCHER are as for job.sh
#
#SBATCH --job-name=pretrain_loader_bench
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=2
set -euo pipefail

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    echo "bench.sh: submit this with sbatch: sbatch slurm/bench.sh [flags]" >&2
    exit 2
fi

# Slurm runs a copy of this script, so ask it where the original is.
here=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/bench\.sh.*|\1|p')
[[ -f $here/job.sh ]] || here=$PWD/slurm
if [[ ! -f $here/job.sh ]]; then
    echo "bench.sh: slurm/job.sh not found; submit this from the repository's root" >&2
    exit 2
fi
if [[ -z ${PRETRAIN_LOADER:-} && -x $here/../pretrain_loader ]]; then
    export PRETRAIN_LOADER=$here/../pretrain_loader
fi

# Each rank takes 8 micro-batches a step, as a lone rank does by default.
ranks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
work=(--micro-batch-size 8 --global-batch-size $((64 * ranks)))
for argument; do
    [[ $argument != --config && $argument != --config=* ]] || work=()
done
bash "$here/job.sh" bench "${work[@]}" "$@"

if [[ ${COMPARE:-} ]]; then
    # Without Slurm's variables, the comparison's mpirun keeps to this node.
    unset "${!SLURM_@}"
    "$here/../benches/run" "$COMPARE" --output "$COMPARE/figures" >&2
fi
