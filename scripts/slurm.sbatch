#!/bin/bash
# Runs one solve on a Ray cluster that has a node on each machine of a SLURM allocation:
#
#   sbatch --nodes=4 scripts/slurm.sbatch mpir -p 512,512,512 -t 94208 --solution x.npy
#
# Activate ipusim's environment first. That and the home directory must be shared by the machines.
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=32 --exclusive
set -euo pipefail

patience=${IPUSIM_START_SECONDS:-300}
cpus=${SLURM_CPUS_PER_TASK:?give sbatch --cpus-per-task}
others=$((SLURM_JOB_NUM_NODES - 1))
port=$((20000 + SLURM_JOB_ID % 10000)) # Ray's workers take the ports below 20000.
address=$(hostname):$port

# Ray's socket paths start with its directory, so that must be short. What overflows the object store goes to TMPDIR.
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID
spill=${TMPDIR:-/tmp}/ray-spill-$SLURM_JOB_ID
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
ray get-auth-token --generate >/dev/null
# Without this file, Ray's head asks cloud metadata servers where it runs.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml

# Left to itself, Ray would count the machine's cores rather than the allocation's.
node=(ray start --block --num-cpus="$cpus" --object-spilling-directory="$spill")
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT

"${node[@]}" --head --port="$port" &
head_process=$!
until timeout 20 ray health-check --address="$address" 2>/dev/null; do
  if ! kill -0 "$head_process" 2>/dev/null || ((SECONDS > patience)); then
    echo "Ray's head did not start on $address. Its logs are in $RAY_TMPDIR." >&2
    exit 1
  fi
  sleep 1
done

if ((others > 0)); then
  # Some releases of SLURM do not pass --cpus-per-task from sbatch to srun, and each node would get one core.
  srun --nodes="$others" --ntasks="$others" --cpus-per-task="$cpus" --exclude="$SLURMD_NODENAME" \
    "${node[@]}" --address="$address" &
fi

# This waits until the nodes have joined. The user's flags come last, so that they override these.
ipusim solve --address "$address" --groups $((SLURM_JOB_NUM_NODES * cpus)) --wait "$patience" "$@"
