"""Runs that tune a checkpoint. PEFT's rule, W + (α/r)·B·A, is applied to their files in NumPy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from wordlab import InputError, load, load_checkpoint
from wordlab.research.train.checkpoint import Checkpoints

pytestmark = pytest.mark.slow


def as_in_peft(base, adapter):
    settings = json.loads((adapter / "adapter_config.json").read_text())
    assert Path(settings["base_model_name_or_path"]) == base
    tensors = load_file(base / "model.safetensors")
    added = load_file(adapter / "adapter_model.safetensors")
    added = {name.removeprefix("base_model.model."): x for name, x in added.items()}
    for name in settings["target_modules"]:
        a, b = (added.pop(f"{name}.lora_{side}.weight") for side in "AB")
        update = settings["lora_alpha"] / settings["r"] * b @ a
        assert len(a) == settings["r"] and update.any()
        update = update.T if settings.get("fan_in_fan_out") else update
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"] + update
    assert all(name.startswith(tuple(settings["modules_to_save"])) for name in added)
    return tensors | added


def require_the_export_from_the_adapters(base, run):
    merged = as_in_peft(base, run / "adapter")
    for name, tensor in load_file(run / "export/model.safetensors").items():
        np.testing.assert_allclose(merged[name], tensor, atol=1e-6, err_msg=name)


def test_an_encoder_learns_with_adapters_and_a_new_head(bert_folder, reviews, cli):
    flags = "--lora-rank 4 --lora-targets value output.dense --learning-rate 0.02 --dropout 0"
    given = "--checkpoint", bert_folder, "--data", reviews, *flags.split()
    ended = cli("--experiment", "bert", *given, "--out", "run")
    assert ended.code == 0, ended.err
    assert json.loads(Path("run/result.json").read_text())["metrics"]["test_accuracy"] > 0.9
    require_the_export_from_the_adapters(bert_folder, Path("run"))
    assert (
        len(json.loads(Path("run/adapter/adapter_config.json").read_text())["target_modules"]) == 3
    )
    saved = Checkpoints(Path("run/fine_tuning")).latest().arrays
    encoder = [name for name in saved if "/encoder/" in name or "/tokens/" in name]
    assert encoder and all("lora_" in name for name in encoder)
    with pytest.raises(InputError, match=r"its modules_to_save is .* give that run"):
        load_checkpoint("run/adapter")

    shutil.rmtree(bert_folder)
    texts = ["a lovely thing", "it came broken"]
    pd.testing.assert_frame_equal(load("run").predict(texts), load_checkpoint("run").predict(texts))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lora-rank 2", "Name one with --checkpoint"),
        ("--checkpoint BERT --lora-alpha 2", "need a --lora-rank"),
        ("--checkpoint BERT --lora-rank 2 --lora-targets query q_proj", "called q_proj"),
        ("--checkpoint BERT --lora-rank 2 --epochs 0", "nothing to learn"),
    ],
)
def test_an_encoder_refuses_adapters_that_cannot_be(flags, cause, bert_folder, reviews, cli):
    flags = [bert_folder if word == "BERT" else word for word in flags.split()]
    ended = cli("--experiment", "bert", "--data", reviews, *flags, "--out", "run")
    assert ended.code == 2 and cause in ended.err and not Path("run").exists()
