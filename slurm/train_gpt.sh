#!/usr/bin/env bash
# Runs python/examples/train_gpt.py with one rank for each task. From the repository's root:
#
#   sbatch [sbatch options] slurm/train_gpt.sh --data-path corpus_text_document --checkpoint run1
#
# Shortly before its time limit the job saves, requeues itself and carries on.
# `scancel --signal=USR1 JOB` makes it do so now.
#
# PYTHON       the interpreter that has pretrain_loader and torch; by default python3
# TRAIN_GPT    the example, if the job is submitted from another folder
# MASTER_PORT  a free port on the first node; by default one that follows from the job's number
#
#SBATCH --job-name=train_gpt
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

STOPPED=75

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    echo "train_gpt.sh: submit this with sbatch: sbatch slurm/train_gpt.sh [flags]" >&2
    exit 2
fi

# This script runs on the first node, as does rank 0.
export MASTER_ADDR=${MASTER_ADDR:-$HOSTNAME}
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
# Slurm 22.05 and later do not hand this on to srun by themselves.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

# Unlike the loader, torch does not read Slurm's variables. The signal is ignored until the example
# has a handler for it.
# shellcheck disable=SC2016 # each task expands them
task='trap "" USR1; RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS exec "$@"'
# --wait ends the others if one task dies, yet lets all of an orderly stop exit with their status.
srun --wait=60 bash -c "$task" task \
    "${PYTHON:-python3}" "${TRAIN_GPT:-python/examples/train_gpt.py}" "$@"
status=$?

if ((status == STOPPED)); then
    echo "train_gpt.sh: stopped with the state saved; requeueing job $SLURM_JOB_ID" >&2
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
