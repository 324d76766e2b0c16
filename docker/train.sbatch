#!/usr/bin/env bash
# sbatch docker/train.sbatch STORE RUN [flags of sagehop train]
# One task for each GPU. Slurm requeues the job if it is preempted; this script does before the time limit.
#SBATCH --job-name=sagehop
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
    set -- "${@//%a/$SLURM_ARRAY_TASK_ID}" # as in Slurm's file names: run-%a --seed %a
    # One task of an array has the array's own id, which names all of them. Any other id is exact, and is kept,
    # because a job that an array's task has submitted inherits that task's variables.
    if [[ $job == "$SLURM_ARRAY_JOB_ID" ]]; then
        job+=_$SLURM_ARRAY_TASK_ID
    fi
fi
store=$1 run=$2
shift 2
newest() { find "$run/checkpoints" -name '[0-9]*.safetensors' 2>/dev/null | sort | tail -n 1; }

# Preemption and scancel signal the tasks too. Bash runs this trap only once they have saved and srun has ended.
trap 'exit 75' TERM
before=$(newest)
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" sagehop train "$store" --out "$run" --device cuda "$@"
status=$?
if ((status != 0 && status != 2)) && [[ $(newest) != "$before" ]]; then # one that gets nowhere is not tried for ever
    scontrol requeue "$job"
fi
exit "$status"
