#!/usr/bin/env bash
# Runs one jaxemri command on every GPU of two nodes, with the environment that submits it:
#
#     sbatch examples/slurm.sh forecast catalogue.csv --out forecast.csv
#
# After a time limit or a failure, submit the same line again and the run resumes.
#SBATCH --job-name=jaxemri
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=02:00:00
#SBATCH --requeue
set -euo pipefail

# There is one task for each GPU. Every task must see all of its node's GPUs, and JAX picks its own.
srun --kill-on-bad-exit=1 jaxemri "$@" --cluster slurm
