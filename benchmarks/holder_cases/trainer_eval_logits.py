"""Given `compute_metrics`, Hugging Face's Trainer keeps the logits of the whole evaluation."""

import sys
import time

import torch
import transformers


class Paced(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        time.sleep(0.15)

    def on_prediction_step(self, *_, **__):
        time.sleep(0.15)


def texts(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(50_000, (count, 16))]


torch.set_num_threads(1)
sizes = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 1, "max_steps": 100}
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2)),
    transformers.TrainingArguments("output", report_to=[], use_cpu=True, save_strategy="no", **sizes),
    train_dataset=texts(200),
    eval_dataset=texts(int(sys.argv[2])),
    compute_metrics=lambda outputs: {"rows": len(outputs.predictions)},
    callbacks=[Paced()],
)
trainer.train()
trainer.evaluate()
time.sleep(10)
