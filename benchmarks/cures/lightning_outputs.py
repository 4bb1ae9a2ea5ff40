"""A module's validation outputs are never cleared."""

import sys
import time

import lightning
import torch

CURED = "cured" in sys.argv
BATCHES = 20


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.validation_outputs, self.score = torch.nn.Linear(8, 4096), [], 0.0

    def training_step(self, batch, index):
        time.sleep(0.03)
        return self.layer(batch).square().mean()

    def validation_step(self, batch, index):
        time.sleep(0.06)
        self.validation_outputs.append(self.layer(batch))

    def on_validation_epoch_end(self):
        self.score = sum(output.mean().item() for output in self.validation_outputs[-BATCHES:])
        if CURED:
            self.validation_outputs.clear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


torch.manual_seed(0)
model, data = Model(), torch.utils.data.DataLoader(torch.randn(64 * BATCHES, 8), batch_size=64)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
lightning.Trainer(max_epochs=12, accelerator="cpu", **quiet).fit(model, data, data)
print(model.score)
