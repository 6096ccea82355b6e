"""Lightning, with ten steps an epoch on each of two ranks. The arguments are its epochs, and `tqdm`
to choose that bar over the default."""

import sys
from pathlib import Path

import lightning
import torch


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch), batch.sum(1, keepdim=True))

    def training_step(self, batch):
        self.last_loss = self.loss(batch)
        self.log("train_loss", self.last_loss, prog_bar=True)
        return self.last_loss

    def validation_step(self, batch):
        self.log("val_loss", 100 + self.loss(batch), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02)


def batches(count):
    return torch.utils.data.DataLoader(torch.randn(count * 8, 2), batch_size=4)


module = Line()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=int(sys.argv[1]),
    enable_checkpointing=False,
    callbacks=[lightning.pytorch.callbacks.TQDMProgressBar()] if "tqdm" in sys.argv else [],
)
trainer.fit(module, batches(10), batches(3))
if trainer.is_global_zero:
    Path("last-loss").write_text(str(module.last_loss.item()))
