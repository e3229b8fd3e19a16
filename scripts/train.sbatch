#!/usr/bin/env bash
# From the checkout:  sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 scripts/train.sbatch [train.py's options]
# Name a --run_dir on a file system that every node sees. docs/cluster.md explains the rest.
#SBATCH --job-name=trackb
#SBATCH --ntasks-per-node=1
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@90
#SBATCH --open-mode=append
set -u

srun "${TRACKB_PYTHON:-.venv/bin/python}" -m trackb train \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"
status=$?

# Shortly before the time limit SLURM sends USR1, on which train.py stops every rank and exits 128 + 10.
if [ "$status" -eq 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
