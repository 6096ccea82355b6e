import line_fit
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(line_fit.make_model())
optimizer = torch.optim.SGD(model.parameters(), lr=line_fit.LEARNING_RATE)
inputs, targets = line_fit.batch(dist.get_rank())
for _ in range(line_fit.STEPS):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
line_fit.report(dist.get_rank(), dist.get_world_size(), model)
dist.destroy_process_group()
