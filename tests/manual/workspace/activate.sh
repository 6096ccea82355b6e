# shellcheck shell=sh
export NCCL_DEBUG=WARN
