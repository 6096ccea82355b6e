import lightning
import line_fit
import torch


class LineFit(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = line_fit.make_model()

    def training_step(self, _: object) -> torch.Tensor:
        inputs, targets = line_fit.batch(self.global_rank)
        return torch.nn.functional.mse_loss(self.model(inputs), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=line_fit.LEARNING_RATE)


module = LineFit()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True
)
trainer.fit(module, range(line_fit.STEPS))
line_fit.report(trainer.global_rank, trainer.world_size, module)
