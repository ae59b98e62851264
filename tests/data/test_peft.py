import json
from pathlib import Path

import numpy as np
import pytest

from wordlab import InputError, load_checkpoint
from wordlab.research.data.io.peft import write_adapter

A, B = np.random.default_rng(0).normal(size=(2, 4, 16)).astype("f")
LAYER = "encoder.layer.0.attention.self.key"


def adapter(base, layer=LAYER, b=B.T, **settings):
    tensors = {f"{layer}.lora_A.weight": A, f"{layer}.lora_B.weight": b}
    write_adapter(Path("adapter"), base, tensors, **{"r": 4, "lora_alpha": 6} | settings)
    return "adapter"


@pytest.mark.parametrize(("prefix", "stabilised", "scale"), [("", False, 1.5), ("bert.", True, 3)])
def test_plain_lora_is_merged_into_its_base(prefix, stabilised, scale, bert_folder):
    folder = adapter(bert_folder, prefix + LAYER, use_rslora=stabilised, use_dora=False)
    before, after = (
        load_checkpoint(name).variables["params"]["encoder"]["layers_0"]["own"]
        for name in (bert_folder, folder)
    )
    wanted = before["key"]["kernel"] + scale * A.T @ B
    np.testing.assert_allclose(after["key"]["kernel"], wanted, atol=1e-5)
    assert (after["query"]["kernel"] == before["query"]["kernel"]).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"use_dora": True}, "use_dora is True"),
        ({"modules_to_save": ["classifier"]}, "modules_to_save"),
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"alpha_pattern": {"key": 1}}, "alpha_pattern"),
        ({"layer": "encoder.layer.9.output.dense"}, "layer.9.* is no adapter of a matrix"),
        ({"b": B.T[:5]}, "another shape"),
        ({"base_model_name_or_path": "adapter"}, "under another"),
        ({"base_model_name_or_path": "/no/such/folder"}, "an adapter for /no/such/folder"),
    ],
)
def test_any_other_adapter_is_refused(change, cause, bert_folder):
    with pytest.raises(InputError, match=cause):
        load_checkpoint(adapter(bert_folder, **change))


@pytest.mark.parametrize(
    ("base", "task", "last", "classes"),
    [
        ("modernbert-classifier", "SEQ_CLS", "classifier", ["no", "maybe", "yes"]),
        ("modernbert-classifier", "SEQ_CLS", "classifier", ["LABEL_0", "LABEL_1"]),
        ("modernbert-masked", "TOKEN_CLS", "classifier", ["LABEL_0", "LABEL_1", "LABEL_2"]),
        (
            "xlm-roberta-classifier",
            "SEQ_CLS",
            "classifier.out_proj",
            [f"LABEL_{n}" for n in "0123"],
        ),
    ],
)
def test_an_adapter_from_peft_brings_its_head(base, task, last, classes):
    base = Path(__file__).parents[1] / "fixtures/encoders" / base
    kernel, bias = A[: len(classes), :8], B[: len(classes), 0]
    settings = {"task_type": task, "modules_to_save": ["classifier", "score", "pre_classifier"]}
    tensors = {f"{last}.weight": kernel, f"{last}.bias": bias}
    write_adapter(Path("adapter"), base, tensors, r=4, lora_alpha=6, **settings)
    found, wanted = load_checkpoint("adapter"), load_checkpoint(base).variables["params"]
    wanted.pop("words", None)
    wanted["classifier" if task == "SEQ_CLS" else "tagger"] = {"kernel": kernel.T, "bias": bias}
    np.testing.assert_equal(found.variables["params"], wanted)
    assert found.classes == classes


def test_an_adapter_names_its_base_and_needs_its_weights(bert_folder):
    settings = json.loads(Path(adapter("owner/model@v2"), "adapter_config.json").read_text())
    assert (settings["base_model_name_or_path"], settings["revision"]) == ("owner/model", "v2")
    Path(adapter(bert_folder), "adapter_model.safetensors").rename("adapter/adapter_model.bin")
    with pytest.raises(InputError, match=r"no adapter_model\.safetensors"):
        load_checkpoint("adapter")
