#!/usr/bin/env bash
# From the checkout:  sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 scripts/train.sbatch [train.py's options]
# Name a --run_dir on a file system that every node sees. docs/cluster.md explains the rest.
#SBATCH --job-name=trackb
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@90
#SBATCH --open-mode=append
set -u

# Some versions of srun do not inherit --cpus-per-task from sbatch.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
    "${TRACKB_PYTHON:-.venv/bin/python}" -m trackb train "$@"
status=$?

# Shortly before the time limit SLURM sends USR1, on which every rank stops, the run is saved, and it exits 128 + 10.
if [ "$status" -eq 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
