import line_fit
import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = line_fit.make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=line_fit.LEARNING_RATE)
model, optimizer = accelerator.prepare(model, optimizer)
inputs, targets = line_fit.batch(accelerator.process_index)
for _ in range(line_fit.STEPS):
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
    optimizer.step()
line_fit.report(accelerator.process_index, accelerator.num_processes, model)
accelerator.end_training()
