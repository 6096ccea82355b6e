#!/bin/bash
# A launch script of the usual kind, which knows nothing of dslaunch.
deepspeed --num_gpus=2 --master_port "$PORT" probe.py --deepspeed --deepspeed_config ds.json "$@"
