"""A Lightning module keeps the outputs of every validation."""

import time

import lightning
import torch


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 4096)
        self.validation_step_outputs = []

    def training_step(self, batch):
        time.sleep(0.04)
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        time.sleep(0.02)
        self.validation_step_outputs.append({"logits": self.layer(batch)})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


torch.set_num_threads(1)
loaders = [torch.utils.data.DataLoader(torch.randn(rows, 64), batch_size=64) for rows in (6400, 2560)]
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
lightning.Trainer(max_epochs=9, accelerator="cpu", **quiet).fit(Classifier(), *loaders)
