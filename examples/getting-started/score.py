"""Trains a toy model and scores it on 500 images. It leaks, and docs/getting-started.md finds where."""

import time

import numpy as np


def train():
    weights = np.ones((2048, 2048), np.float32)
    for _ in range(80):
        weights *= 0.99
        time.sleep(0.1)
    return weights


def predict(weights, image):
    time.sleep(0.06)
    return (weights[:256, :512] * image).astype(np.int64) % 8


def evaluate(weights):
    predictions = []
    for image in range(500):
        predictions.append(predict(weights, image))
    return sum(np.count_nonzero(labels) for labels in predictions)


print("Labelled pixels:", evaluate(train()))
