import argparse

import deepspeed
import line_fit
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
args = deepspeed.add_config_arguments(parser).parse_args()

for listener in (deepspeed.utils.logger, *deepspeed.utils.logger.handlers):
    listener.setLevel("INFO")

model = line_fit.make_model()
engine, *_ = deepspeed.initialize(
    args=args,
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=line_fit.LEARNING_RATE),
    config={"train_micro_batch_size_per_gpu": 1, "steps_per_print": 10},
)
inputs, targets = line_fit.batch(engine.global_rank)
for _ in range(line_fit.STEPS):
    engine.backward(torch.nn.functional.mse_loss(engine(inputs), targets))
    engine.step()
line_fit.report(engine.global_rank, engine.world_size, model)
torch.distributed.destroy_process_group()
