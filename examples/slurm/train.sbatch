#!/bin/bash
# Usage: sbatch train.sbatch train.py --epochs 10
#
# dslaunch takes the nodes and GPUs from the allocation, and runs one rank on each GPU.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --output=%x-%j.out.log
# Five minutes before the time limit, the ranks get SIGTERM and can save a checkpoint.
#SBATCH --signal=B:TERM@300

run=runs/$SLURM_JOB_ID
mkdir -p "$run"

# exec makes dslaunch the process that Slurm signals.
exec dslaunch --shutdown-timeout 240 --log-dir "$run" --report "$run/report.json" "$@"
