# Read by the tasks train and demo. An empty value keeps the default. docs/detection.md has every key.

# "True" saves checkpoints in the output folder.
SAVE_CHECKPOINTS: ""

# "True" goes on from the newest of them.
RESUME: ""

# A short trial. Empty, train runs until it reaches the target or ends its schedule.
SOLVER_MAX_ITER: "100"

# An ImageNet ResNet-50 in this folder, such as R-50.safetensors. Empty, training starts from scratch.
MODEL_WEIGHT: ""

# "small" is practical without a GPU.
PRESET: "r50"
