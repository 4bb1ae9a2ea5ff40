"""Trainer keeps every batch's logits for compute_metrics."""

import sys
import tempfile
import time

import torch
import transformers

CURED = "cured" in sys.argv


class Pace(transformers.TrainerCallback):
    def on_prediction_step(self, *arguments, **options):
        time.sleep(0.15)


def accuracy(output):
    predictions = output.predictions if CURED else output.predictions.argmax(-1)
    return {"accuracy": float((predictions == output.label_ids).mean())}


torch.manual_seed(0)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(0, 30_000, (130, 16))]
shape = transformers.GPT2Config(vocab_size=30_000, n_positions=16, n_embd=16, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(shape)
with tempfile.TemporaryDirectory() as folder:
    options = transformers.TrainingArguments(
        folder, per_device_eval_batch_size=1, use_cpu=True, report_to=[], disable_tqdm=True
    )
    trainer = transformers.Trainer(
        model,
        options,
        compute_metrics=accuracy,
        callbacks=[Pace()],
        preprocess_logits_for_metrics=(lambda logits, labels: logits.argmax(-1)) if CURED else None,
    )
    scores = trainer.evaluate(texts)
print(scores["eval_accuracy"], scores["eval_loss"])
