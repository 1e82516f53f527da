#!/bin/bash
#SBATCH --job-name=agent-env
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=24:00:00
# The server gets SIGTERM this many seconds before the time is up, which is longer than --drain-timeout.
#SBATCH --signal=B:TERM@660

# A scoring server. Submit it from a shell in which agent-env, nvcc and g++ are on the PATH. Arguments go to
# `doctor` and to `serve`, so they must be scoring options.
set -euo pipefail
: "${AGENT_ENV_TOKEN:?Export it before sbatch. openssl rand -hex 32 makes one.}"

# On the node's own disk: the cache wants file locks, and every build reads half a gigabyte of headers.
export AGENT_ENV_CACHE="${AGENT_ENV_CACHE:-${SLURM_TMPDIR:-/var/tmp}/agent-env-$(id -u)}"
# So that CUDA counts GPUs as NVML does, through which Slurm finds them.
export CUDA_DEVICE_ORDER=PCI_BUS_ID
options=(--device cuda --sandbox local "$@")
# Several jobs may share a node.
port="${PORT:-$((20000 + SLURM_JOB_ID % 10000))}"

agent-env doctor "${options[@]}"
echo "http://$(hostname):$port" >"agent-env-$SLURM_JOB_ID.url"
# With exec, the signal reaches the server.
exec agent-env serve --host "${LISTEN_ON:-0.0.0.0}" --port "$port" --drain-timeout 600 "${options[@]}"
