import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from wordlab.research.algorithms.update import gradient
from wordlab.research.data.text.packing import PackedBatches
from wordlab.research.errors import InputError
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.heads import Head
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.losses import (
    class_loss,
    initial_weights,
    labelled,
    pretraining_loss,
)
from wordlab.research.tasks.pretrained.pooling import Pooling
from wordlab.research.tasks.pretrained.pretraining import ClozeBatches
from wordlab.research.train.state import TrainState

TEXTS = ["the box was great", "it came broken , a very poor thing", "a", "lovely"] * 4


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path)


def edit_settings(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_either_naming_and_a_bare_vocabulary_give_the_same_model(bert_folder, tiny_bert):
    assert Pretrained.read(str(bert_folder)).fingerprint == tiny_bert.fingerprint

    def older(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    edit_tensors(bert_folder, lambda x: {older(k).removeprefix("bert."): v for k, v in x.items()})
    (bert_folder / "tokenizer.json").unlink()
    (bert_folder / "vocab.txt").write_text("\r\n".join(tiny_bert.pieces.names))
    found = Reader(Pretrained.read(str(bert_folder))).embed(TEXTS)[0]
    np.testing.assert_array_equal(found, Reader(tiny_bert).embed(TEXTS)[0])


def test_a_cased_vocabulary_that_is_lower_cased_gets_a_warning(bert_folder, tiny_bert, caplog):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (bert_folder / name).unlink()
    (bert_folder / "vocab.txt").write_text("\n".join(tiny_bert.pieces.names))
    Pretrained.read(str(bert_folder))
    assert not caplog.text

    cased = ["Box" if name == "box" else name for name in tiny_bert.pieces.names]
    (bert_folder / "vocab.txt").write_text("\n".join(cased))
    Pretrained.read(str(bert_folder))
    remedy = '{"do_lower_case": false}'
    assert remedy in caplog.text

    caplog.clear()
    (bert_folder / "tokenizer_config.json").write_text(remedy)
    (ids,) = Pretrained.read(str(bert_folder)).pieces.cut(["Box"])
    assert ids.tolist() == [cased.index("Box")] and not caplog.text


def test_half_precision_is_read_as_single(bert_folder, tiny_bert):
    edit_tensors(bert_folder, lambda x: {k: v.astype("bfloat16") for k, v in x.items()})
    table = Pretrained.read(str(bert_folder)).weights["tokens"]["embedding"]
    assert table.dtype == np.float32
    np.testing.assert_allclose(table, tiny_bert.weights["tokens"]["embedding"], rtol=1e-2)


LOST = "bert.encoder.layer.0.output.dense.bias"
FAULTS = {
    "t5 model, an architecture": lambda x: edit_settings(x, model_type="t5"),
    "gives no dim": lambda x: edit_settings(x, model_type="distilbert"),
    "lacks the tensor classifier": lambda x: edit_settings(
        x, architectures=["BertForTokenClassification"]
    ),
    "relative_key": lambda x: edit_settings(x, position_embedding_type="relative_key"),
    "config.json calls for": lambda x: edit_settings(x, intermediate_size=3),
    f"lacks the tensor {LOST}": lambda x: edit_tensors(x, lambda t: t.pop(LOST).size and t),
    "pickled": lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"),
    "are damaged": lambda x: (x / "model.safetensors").write_bytes(b"half"),
    "no tokeniser": lambda x: (x / "tokenizer.json").unlink(),
    "no config.json": lambda x: (x / "config.json").unlink(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_of_a_checkpoint_is_named(bert_folder, message):
    FAULTS[message](bert_folder)
    with pytest.raises(InputError, match=message):
        Pretrained.read(str(bert_folder), with_head=True)


def test_a_head_that_is_not_tied_is_left_out(bert_folder, tiny_bert, caplog):
    untied = {"cls.predictions.decoder.weight": tiny_bert.weights["tokens"]["embedding"] + 1}
    edit_tensors(bert_folder, lambda tensors: tensors | untied)
    wanted = {name: part for name, part in tiny_bert.weights.items() if name != "words"}
    np.testing.assert_equal(Pretrained.read(str(bert_folder), with_head=True).weights, wanted)
    assert "left out: it is not tied" in caplog.text


@pytest.mark.parametrize("mode", ["cls", "mean", "max"])
def test_the_declared_pooling_is_used_whatever_the_neighbours(tiny_bert, tmp_path, mode):
    replace(tiny_bert, pooling=Pooling([mode], normalize=True, max_length=8)).export(tmp_path)
    reader = Reader(Pretrained.read(str(tmp_path)))
    vectors, cut = reader.embed(TEXTS)
    ((_, states),) = reader.states(tiny_bert.pieces.encode([TEXTS[1:2]], 8)[0])
    wanted = {"cls": states[0], "mean": states.mean(axis=0), "max": states.max(axis=0)}[mode]
    np.testing.assert_allclose(vectors[1], wanted / np.linalg.norm(wanted), atol=1e-5)
    assert cut == 4


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "pretraining"])
def test_a_batch_in_parts_has_the_gradient_of_the_whole(tiny_bert, task):
    pieces = tiny_bert.pieces
    if task == "classes":
        network = replace(tiny_bert, head=Head("classes", "ab")).network
        rows = PackedBatches(pieces.encode([TEXTS], 16)[0], 16, 0, parts=4).at(0, 0)
        loss, batch = class_loss(network), labelled(rows, np.arange(16) % 2)
    else:
        network = tiny_bert.network
        loss = pretraining_loss(network)
        batch = ClozeBatches(list(pieces.cut(TEXTS[:2] * 3)), pieces, 4, 32).at(0, 0)
    key = jax.random.PRNGKey(0)

    def objective(params, rows, key):
        value, metrics = loss(params, rows, {"dropout": 0.0}, key)
        return value, (metrics, None)

    def both(given):
        state = TrainState(0, key, {}, initial_weights(network, key, given))
        return [gradient(objective, state, batch, key, n) for n in (1, 2)]

    whole, parts = jax.jit(both)(tiny_bert.weights)
    assert abs(whole[0]["encoder"]["layers_0"]["widen"]["kernel"]).max() > 1e-4
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), whole, parts)
