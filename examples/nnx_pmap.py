"""An NNX classifier of TREC's questions under pmap, killed on four devices and resumed on one.

    JAX_NUM_CPU_DEVICES=4 python examples/nnx_pmap.py --kill-at 500
    python examples/nnx_pmap.py

The first command simulates four devices, and kills itself as a pre-empted job is killed. The second
goes on from the last whole checkpoint, with the devices that it finds.
"""

import os
import signal
from functools import partial

import jax
import numpy as np
import optax
import tyro
from flax import nnx

from wordlab.algorithms import supervised
from wordlab.data import Vocabulary, load
from wordlab.models import max_pool
from wordlab.train import fit


class Classifier(nnx.Module):
    def __init__(self, words, classes, width, rngs):
        self.embed = nnx.Embed(words, width, rngs=rngs)
        self.conv = nnx.Conv(width, width, kernel_size=3, rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.output = nnx.Linear(width, classes, rngs=rngs)

    def __call__(self, tokens):
        mask = tokens != Vocabulary.pad_id
        features = max_pool(self.conv(self.embed(tokens) * mask[..., None]), mask)
        return self.output(self.dropout(nnx.relu(self.norm(features))))


def loss(model, batch, train):
    """The model is already in the mode for training or for evaluation."""
    tokens, labels = batch
    logits = model(tokens)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return {"loss": losses, "accuracy": logits.argmax(-1) == labels}


def main(data="trec", out="runs/nnx_pmap", width=128, steps=1000, kill_at: int | None = None):
    splits = load(data, hold_out=True)
    vocabulary = Vocabulary(splits.train.texts, min_count=2)
    train, validation, test = (
        (vocabulary.encode(split.texts, pad=True), split.labels)
        for split in (splits.train, splits.validation, splits.test)
    )
    build = partial(Classifier, len(vocabulary), len(splits.classes), width)

    def on_evaluate(record, variables):
        step, accuracy = record["step"], record["validation_accuracy"]
        print(f"Step {step} on {jax.device_count()} device(s): {accuracy:.3f}", flush=True)
        if kill_at and step >= kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    fitted = fit(
        supervised(build, loss, optax.adamw(optax.cosine_decay_schedule(0.003, steps))),
        train,
        validation=validation,
        steps=steps,
        batch_size=64,
        evaluate_every=steps // 10,
        monitor="validation_accuracy",
        mode="max",
        parallel="pmap",
        folder=out,
        on_evaluate=on_evaluate,
    )

    model = build(nnx.Rngs(0))
    nnx.update(model, fitted.weights[0])
    model.eval()
    tokens, labels = test
    accuracy = np.mean(model(tokens).argmax(-1) == labels)
    print(f"Test accuracy: {accuracy:.3f}, with the weights of step {fitted.kept_steps[0]}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
