#!/usr/bin/env bash
# Runs pretrain_loader as one MPI world over the job's nodes.
#
#   sbatch [sbatch options] slurm/job.sh [flags for pretrain_loader]
#
# With a checkpoint folder, the job saves shortly before its time limit, requeues itself and
# carries on. `scancel --batch --signal=USR1 JOB` makes it do so now.
#
# PRETRAIN_LOADER  the binary; by default the one that setup.sh built, or else the one on PATH
# LAUNCHER         a command such as "mpirun" or "srun --mpi=pmi2"; by default srun with PMIx if
#                  Slurm has it, or else mpirun
#
#SBATCH --job-name=pretrain_loader
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

STOPPED=75
warned=false launcher_pid=

# `B:` sends the warning to this shell alone. That is the one form that works for both launchers.
pass_on_warning() {
    warned=true
    # A launcher that is itself still starting would die of the signal.
    while [[ $launcher_pid ]] && ((SECONDS < launched_at + 3)); do sleep 0.2; done
    [[ -z $launcher_pid ]] || kill -USR1 "$launcher_pid" 2>/dev/null
}
trap pass_on_warning USR1

find_binary() {
    # Slurm runs a copy of this script, so ask it where the original is.
    local script candidate
    script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/job\.sh.*|\1|p')
    for candidate in "$PWD/pretrain_loader" "$script/../pretrain_loader"; do
        [[ -f $candidate && -x $candidate ]] && echo "$candidate" && return
    done
    command -v pretrain_loader
}

# Without a checkpoint, a requeued job would repeat its data from step 0, for ever.
saves_checkpoints() {
    local argument previous='' plan=/dev/null
    for argument; do
        [[ $argument == --checkpoint || $argument == --checkpoint=* ]] && return
        [[ $argument == --config=* ]] && plan=${argument#*=}
        [[ $previous == --config ]] && plan=$argument
        previous=$argument
    done
    grep -qE '^[^#[:alnum:]_]*checkpoint["'\''[:space:]]*=' -- "$plan"
}

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    echo "job.sh: submit this with sbatch: sbatch slurm/job.sh [flags]" >&2
    exit 2
fi
if ! binary=${PRETRAIN_LOADER:-$(find_binary)}; then
    echo "job.sh: pretrain_loader not found; run ./setup.sh, or set PRETRAIN_LOADER to it" >&2
    exit 2
fi

if [[ ${LAUNCHER:-} ]]; then
    read -ra launcher <<<"$LAUNCHER"
elif [[ $(srun --mpi=list 2>&1) == *pmix* ]]; then
    launcher=(srun --mpi=pmix)
else
    launcher=(mpirun)
fi
export SLURM_KILL_BAD_EXIT=1
# Slurm 22.05 and later do not hand this on to srun by themselves.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
((EUID != 0)) || export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# In the background, since bash runs no trap while it waits for a command in the foreground.
launched_at=$SECONDS
"${launcher[@]}" "$binary" "$@" &
launcher_pid=$!
if $warned; then pass_on_warning; fi

# A trap makes `wait` return early. Once the launcher is gone, `wait` gives its real status.
while kill -0 "$launcher_pid" 2>/dev/null; do wait "$launcher_pid"; done
wait "$launcher_pid"
status=$?

if ((status == STOPPED)); then
    if saves_checkpoints "$@"; then
        echo "job.sh: stopped with the state saved; requeueing job $SLURM_JOB_ID" >&2
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "job.sh: stopped; not requeueing, since no --checkpoint was given" >&2
    fi
fi
exit "$status"
