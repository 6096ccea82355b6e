# Mask R-CNN on COCO as an MLCube. From this folder:
#
#   mlcube run --task=download_demo,demo
#
# The image's entry point is "dslaunch worker_detection". MLCube adds the task's name and a flag for
# each parameter; the paths below are within workspace/. See docs/detection.md.

name: object_detection
description: Mask R-CNN R-50-FPN on COCO 2017, in LibTorch, launched by dslaunch
authors:
  - {name: The dslaunch project}

platform:
  accelerator_count: 1

docker:
  image: dslaunch/object_detection:0.1
  build_strategy: auto
  build_context: ../..
  build_file: examples/mlcube/Dockerfile
  # NCCL joins the ranks of a node through shared memory.
  gpu_args: --rm --gpus=all --shm-size=2g
  cpu_args: --rm

tasks:
  download_data:
    parameters:
      outputs:
        data_dir: data/
  train:
    parameters:
      inputs:
        data_dir: {type: directory, default: data, opts: ro}
        parameters_file: {type: file, default: parameters.yaml, opts: ro}
      outputs:
        output_dir: output/
  download_demo:
    parameters:
      outputs:
        data_dir: demo/
  demo:
    parameters:
      inputs:
        data_dir: {type: directory, default: demo, opts: ro}
        parameters_file: {type: file, default: parameters.yaml, opts: ro}
      outputs:
        output_dir: demo_output/
