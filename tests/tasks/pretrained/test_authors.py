"""A checkpoint gives its authors' vectors and spans, or a refusal, and so does its saved copy."""

import json
import shutil
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from wordlab import InputError, load, load_checkpoint
from wordlab.experiments.bert import Config, run
from wordlab.research.data.io.hub import pinned
from wordlab.research.tasks.labelling.features.encoder import read_encoder
from wordlab.research.tasks.pretrained import cache as vector_cache
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.tag_schemes import span_finder

FIXTURES = Path(__file__).parents[2] / "fixtures/encoders"
TEXTS = ["the river rose", "day one"]
SETTINGS, ENCODER = "config_sentence_transformers.json", "sentence_bert_config.json"


@cache
def original():
    return load_checkpoint(FIXTURES / "mpnet-sentences")


def copied(name="mpnet-sentences"):
    return Path(shutil.copytree(FIXTURES / name, "model"))


def edit(file, **settings):
    path = Path("model", file)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def list_modules(*kinds):
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {
            "type": kind if "." in kind else f"sentence_transformers.models.{kind}",
            "path": paths.get(kind.rpartition(".")[2], "3_Other"),
        }
        for kind in kinds
    ]
    Path("model/modules.json").write_text(json.dumps(modules))


def change_tensors(change):
    save_file(change(load_file("model/model.safetensors")), "model/model.safetensors")


def same_weights(folder="model"):
    return load_checkpoint(folder).fingerprint == original().fingerprint


@pytest.mark.parametrize(
    ("tags", "wanted"),
    [
        ("PER PER O O LOC LOC O", "PER:0-2 LOC:4-6"),
        ("per per o loc", "per:0-2 loc:3-4"),
        ("I-PER I-PER O I-LOC", "PER:0-2 LOC:3-4"),
        ("I-PER B-PER I-PER 0", "PER:0-1 PER:1-3"),
        ("b-per i-per b-per o", "per:0-2 per:2-3"),
        ("B_PER L_PER U_PER O", "PER:0-2 PER:2-3"),
        ("PER-B PER-E PER-S O LOC_B LOC_I", "PER:0-2 PER:2-3 LOC:4-6"),
        ("b i b o", "_:0-2 _:2-3"),
        ("B I B O X Y", "_:0-2 _:2-3 X:4-5 Y:5-6"),
        ("b_per i_per O DATE TIME SUM", "per:0-2 DATE:3-4 TIME:4-5 SUM:5-6"),
        ("A B I X", "A:0-1 B:1-2 I:2-3 X:3-4"),
        ("PER PER OTHER OTHER LOC", "PER:0-2 LOC:4-5"),
        ("B-PER I-PER None B-OTHER", "PER:0-2 OTHER:3-4"),
        ("PER OTHER O", "PER:0-1 OTHER:1-2"),
        ("NOUN OTHER", "NOUN:0-1 OTHER:1-2"),
        ("E-MAIL E-MAIL O", "E-MAIL:0-2"),
        ("B-PER I-PER DATE DATE TIME SUM O", "PER:0-2 DATE:2-4 TIME:4-5 SUM:5-6"),
        ("B-PER B-O I-O", "PER:0-1"),
        ("LABEL_0 LABEL_1 LABEL_1", "LABEL_0:0-1 LABEL_1:1-3"),
        ("ADJ ADJ NOUN", "ADJ:0-1 ADJ:1-2 NOUN:2-3"),
        ("NNP NNP VBZ", "NNP:0-1 NNP:1-2 VBZ:2-3"),
    ],
)
def test_each_scheme_of_tags_gives_its_spans(tags, wanted):
    found = span_finder(sorted(set(tags.split())))(tags.split())
    assert " ".join(f"{label}:{start}-{end}" for start, end, label in found) == wanted


def test_a_head_with_plain_tags_joins_neighbours_and_drops_the_outside():
    copied("bert-tagger")
    change_tensors(lambda x: x | {"classifier.weight": 0 * x["classifier.weight"]})
    bias = load_file("model/model.safetensors")["classifier.bias"]
    for winner, other, wanted in [("PER", "O", ["the river rose"]), ("O", "PER", [])]:
        names = [winner if n == bias.argmax() else other for n in range(len(bias))]
        edit("config.json", id2label=dict(enumerate(names)))
        assert [x["text"] for x in load_checkpoint("model").tag(TEXTS[:1])[0]] == wanted


def test_the_weights_are_the_whole_file_or_else_those_of_the_index():
    folder, tensors = copied(), load_file(FIXTURES / "mpnet-sentences/model.safetensors")
    for stray in ("model_old", "model.fp16", "model-00001-of-00001", "adapter_model"):
        save_file({k: v + 1 for k, v in tensors.items()}, folder / f"{stray}.safetensors")
    shards = {name: f"part{n % 2}.safetensors" for n, name in enumerate(tensors)}
    edit("model.safetensors.index.json", weight_map=shards)
    assert same_weights()
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks part0\.safetensors"):
        load_checkpoint("model")
    for shard in set(shards.values()):
        save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    assert same_weights()


def test_a_lone_variant_is_read_but_no_stray_file():
    folder = copied()
    (folder / "model.safetensors").rename(folder / "model_old.safetensors")
    with pytest.raises(InputError, match=r"is missing.*model_old"):
        load_checkpoint("model")
    (folder / "model_old.safetensors").rename(folder / "model.fp16.safetensors")
    assert same_weights()


def test_the_weights_that_the_config_names_come_first():
    (folder := copied()).joinpath("kept").mkdir()
    shutil.copy(folder / "model.safetensors", folder / "w[1].safetensors")
    change_tensors(lambda x: {name: tensor + 1 for name, tensor in x.items()})
    edit("kept/w.safetensors.index.json", weight_map={"all": "w[1].safetensors"})
    for name in ("w[1].safetensors", "kept/w.safetensors.index.json"):
        edit("config.json", transformers_weights=name)
        assert same_weights()


@pytest.mark.parametrize(
    "change",
    [
        lambda: edit(ENCODER, backend="torch", tokenizer_args={"use_fast": True}),
        lambda: edit(ENCODER, query_length=3, document_length=4),
        lambda: edit(ENCODER, config_kwargs={"hidden_size": 8, "hidden_dropout_prob": 0.5}),
        lambda: edit(ENCODER, processing_kwargs={"text": {"truncation": True}}),
        lambda: edit(
            ENCODER,
            max_seq_length=3,
            tokenizer_args={"model_max_length": original().pretrained.pooling.max_length},
        ),
        lambda: list_modules("Transformer", "Pooling", "Dropout", "Normalize"),
    ],
)
def test_what_leaves_the_vectors_alone_is_not_refused(change):
    copied()
    change()
    load_checkpoint("model").save("saved")
    for folder in ("model", "saved"):
        np.testing.assert_array_equal(load_checkpoint(folder).embed(TEXTS), original().embed(TEXTS))


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("tokenizer_config.json", {"truncation_side": "left"}),
        ("tokenizer.json", {"truncation": {"direction": "Left"}}),
        ("tokenizer_config.json", {"split_special_tokens": True}),
        ("tokenizer_config.json", {"model_input_names": ["input_ids", "attention_mask"]}),
    ],
)
def test_texts_and_pairs_get_the_tokens_that_the_tokeniser_declares(file, settings):
    oracle = Tokenizer.from_file(str(copied("bert-scorer") / "tokenizer.json"))
    oracle.no_padding()
    oracle.enable_truncation(12, direction="left" if "truncation" in str(settings) else "right")
    oracle.encode_special_tokens = "split_special_tokens" in settings
    edit(file, **settings)
    load_checkpoint("model").save("saved")
    saved = load_checkpoint("saved").pretrained
    pieces = Pretrained.restore(saved.stored(), {}).pieces
    long = "[SEP] a b c d e f g h i j k l"
    for row in ([long], [long, "a"], ["a", long], [long, f"{long} m"]):
        (found,), _ = pieces.encode([[text] for text in row], 12)
        wanted = oracle.encode(*row)
        types = [0] * 12 if "model_input_names" in settings else wanted.type_ids
        assert found.T.tolist() == [wanted.ids, types]


def test_padding_on_the_left_gets_a_warning(caplog):
    copied("bert-scorer")
    edit("tokenizer_config.json", padding_side="left")
    load_checkpoint("model")
    assert "pads on the left" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda: edit("tokenizer_config.json", truncation_side="left"),
        lambda: edit("config.json", transformers_weights="w.safetensors"),
        lambda: edit("config.json", quantization_config={"bits": 4}),
        lambda: edit("adapter_config.json"),
        lambda: edit(SETTINGS, truncate_dim=4, default_prompt_name="query"),
        lambda: edit(ENCODER, tokenizer_args={"model_max_length": 4, "do_lower_case": False}),
        lambda: change_tensors(lambda x: x | {f"{DENSE}_scale": np.ones(1)}),
        lambda: Path("model/model.safetensors").rename("model/model_old.safetensors"),
    ],
)
def test_an_older_run_finds_the_model_that_it_began_with(change):
    copied()
    change()
    with pinned({}, version=1):
        model = load_checkpoint("model")
    assert model.fingerprint == original().fingerprint
    assert model.pretrained.pooling == original().pretrained.pooling


@pytest.mark.slow
def test_an_older_run_resumes_as_it_began_and_gives_one_size():
    (copied() / ENCODER).unlink()
    run(config := Config(checkpoint="model", epochs=0, out="run"))
    Path("run/result.json").unlink()  # as if it had been killed
    stored = json.loads(Path("run/config.json").read_text())
    del stored["settings"]["pretrained_version"]
    Path("run/config.json").write_text(json.dumps(stored))
    edit("sentence_roberta_config.json", max_seq_length=5)  # these two were passed over
    edit(SETTINGS, truncate_dim=4)
    assert run(config)["status"] == "finished"
    for model in (load("run"), load_checkpoint("run")):
        assert model.pretrained.pooling.size(8) == 8
    assert load_checkpoint("model").pretrained.pooling.max_length == 5


DENSE = "encoder.layer.0.output.dense.weight"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: change_tensors(lambda x: x | {DENSE: x[DENSE].astype("i1")}), "type I8"),
        (lambda: change_tensors(lambda x: x | {f"{DENSE}_scale": np.ones(1)}), "weight_scale"),
        (lambda: edit("config.json", quantization_config={"bits": 4}), "quantization_config"),
        (lambda: edit("config.json", transformers_weights="w.safetensors"), "config.json names"),
        (lambda: edit("config.json", transformers_weights="../w.safetensors"), "cannot be"),
        (lambda: edit("config.json", transformers_weights="w.bin"), "cannot be"),
        (lambda: edit("adapter_config.json"), "adapter"),
        (lambda: Path("model/modules.json").write_text("[{}]"), "damaged"),
        (lambda: edit(SETTINGS, truncate_dim=-1), "truncate_dim"),
        (lambda: [list_modules("Router"), Path("model/config.json").unlink()], "are Router"),
    ],
)
def test_what_cannot_be_computed_with_is_refused(spoil, message):
    copied()
    spoil()
    with pytest.raises(InputError, match=message):
        load_checkpoint("model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: list_modules("Transformer", "Pooling", "Dense"), "Dense"),
        (lambda: list_modules("Transformer", "Pooling", "LayerNorm"), "LayerNorm"),
        (lambda: list_modules("Transformer", "WeightedLayerPooling", "Pooling"), "WeightedLayer"),
        (lambda: list_modules("MLMTransformer", "SpladePooling"), "SpladePooling"),
        (lambda: list_modules("Transformer", "pylate.models.Dense.Dense"), "Dense"),
        (lambda: list_modules("Transformer", "custom.Pooling"), r"custom\.Pooling"),
        (lambda: list_modules("Transformer", "Normalize", "Pooling"), "the sequence"),
        (lambda: list_modules("Transformer"), "the sequence"),
        (lambda: edit("1_Pooling/config.json", pooling_mode="lasttoken"), "mode lasttoken"),
        (lambda: edit("2_Normalize/config.json", module_input_name="tokens"), "of tokens"),
        (lambda: edit(SETTINGS, model_type="SparseEncoder"), "SparseEncoder"),
        (lambda: edit(ENCODER, module_output_name="sentence_embedding"), "module_output_name"),
        (lambda: edit(ENCODER, config_args={"num_hidden_layers": 1}), "config_args"),
        (lambda: edit(ENCODER, tokenizer_args={"truncation_side": "left"}), "tokenizer_args"),
        (lambda: edit(ENCODER, processing_kwargs={"text": {"max_length": 4}}), "processing"),
        (lambda: edit("config.json", architectures=["HF_ColBERT"]), "ColBERT"),
        (lambda: edit("config.json", auto_map={"AutoModel": "own.Model"}), r"own\.Model"),
    ],
)
def test_a_step_that_we_lack_is_refused_by_name_also_in_a_saved_copy(change, message):
    copied()
    change()
    load_checkpoint("model").save("saved")
    model = load_checkpoint("saved").pretrained
    Pretrained.restore(model.stored(), model.weights).export(Path("from a run"))
    for folder in ("model", "saved", "from a run"):
        with pytest.raises(InputError, match=message):
            load_checkpoint(folder).embed(TEXTS)
    with pytest.raises(InputError, match=message):
        read_encoder("model", 16)


def test_a_saved_copy_keeps_the_files_of_a_step_that_we_lack():
    (copied() / "3_Other").mkdir()
    list_modules("Transformer", "Pooling", "Dense")
    edit("3_Other/config.json", out_features=2)
    save_file({"linear.weight": np.ones((2, 8))}, "model/3_Other/model.safetensors")
    load_checkpoint("model").save("saved")
    for name in ("3_Other/config.json", "3_Other/model.safetensors", SETTINGS):
        assert Path("saved", name).read_bytes() == Path("model", name).read_bytes()
    load_checkpoint(FIXTURES / "mpnet-masked").save("saved")
    assert not load_checkpoint("saved").pretrained.pooling.lacking


@pytest.mark.slow
def test_the_default_prompt_and_truncate_dim_are_applied_and_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_cache, "user_cache_path", lambda name: tmp_path)
    copied()
    edit(SETTINGS, default_prompt_name="query", truncate_dim=5)
    load_checkpoint("model").save("saved")
    model, wanted = load_checkpoint("saved"), original().embed(TEXTS, "query")[:, :5]
    np.testing.assert_array_equal(model.embed(TEXTS), wanted)
    np.testing.assert_array_equal(model.embed(TEXTS, ""), original().embed(TEXTS)[:, :5])
    assert model.fingerprint == original().fingerprint  # by which older runs resume
    vector_cache.cached_vectors(Reader(read_encoder(str(FIXTURES / "mpnet-sentences"), 32)), TEXTS)
    encoder = read_encoder("saved", 32)
    encoder = Pretrained.restore(encoder.stored(), encoder.weights)
    np.testing.assert_array_equal(vector_cache.cached_vectors(Reader(encoder), TEXTS), wanted)


@pytest.mark.slow
def test_the_flag_that_cuts_an_encoders_texts_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(vector_cache, "user_cache_path", lambda name: tmp_path)
    reader = Reader(read_encoder(str(FIXTURES / "mpnet-sentences"), 32))
    vector_cache.cached_vectors(reader, ["the river " * 40])
    assert "cut to 32 tokens for the encoder (--encoder-length" in caplog.text


def test_the_order_of_the_modes_is_saved():
    copied()
    edit("1_Pooling/config.json", pooling_mode=["mean", "cls"])
    load_checkpoint("model").save("saved")
    assert load_checkpoint("saved").pretrained.pooling.modes == ["mean", "cls"]


def test_the_older_layout_with_the_encoder_in_a_folder_of_its_own_is_read():
    (inner := copied() / "0_Transformer").mkdir()
    for pattern in ("config.json", "model.*", "tokenizer*", ENCODER):
        for path in inner.parent.glob(pattern):
            path.rename(inner / path.name)
    edit("config.json", __version__="1.0")
    modules = json.loads(Path("model/modules.json").read_text())
    modules[0]["path"] = inner.name
    Path("model/modules.json").write_text(json.dumps(modules))
    assert same_weights()


def test_a_head_that_needs_a_crf_is_left_out(caplog):
    copied("bert-tagger")
    change_tensors(lambda x: x | {"crf.transitions": np.ones((3, 3))})
    assert not load_checkpoint("model").classes and "a CRF" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation_fn": "torch.nn.modules.activation.Tanh"}, "the activation Tanh"),
        ({"prompts": {"query": "q: "}, "default_prompt_name": "query"}, "a default prompt"),
    ],
)
def test_a_head_that_is_left_out_says_why_in_use_and_in_saving(settings, message, caplog):
    copied("bert-scorer")
    edit(SETTINGS, model_type="CrossEncoder", **settings)
    model = load_checkpoint("model")
    with pytest.raises(InputError, match=message):
        model.score(TEXTS, TEXTS)
    caplog.clear()
    model.without_heads().save("saved")
    assert not caplog.text
    model.save("saved")
    assert "has no trained head" in caplog.text and message in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x, "'params'"),
        (lambda x: {"params": {"encoder": x}}, "lack tokens/embedding.*these hold encoder"),
        (lambda x: {"params": x | {"head": {"bias": np.ones(2)}}}, "have head/bias"),
        (lambda x: {"params": x | {"classifier": {}}}, "lack classifier/kernel"),
        (lambda x: {"params": jax.tree.map(lambda a: a[None], x)}, r"shape \(1, \d+, 8\), not"),
        (lambda x: {"params": jax.tree.map(lambda a: a.astype("i1"), x)}, "type int8"),
    ],
)
def test_variables_of_another_shape_are_not_saved(change, message):
    model = load_checkpoint(FIXTURES / "distilbert-classifier")
    with pytest.raises(InputError, match=message):
        model.save("saved", change(model.variables["params"]))
    assert not Path("saved").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("distilbert-classifier", lambda x: x.predict(TEXTS).to_dict()),
        ("bert-scorer", lambda x: x.score(TEXTS, TEXTS).tolist()),
        ("bert-tagger", lambda x: x.tag(TEXTS)),
    ],
)
def test_a_copy_without_training_keeps_its_head(name, ask):
    run(Config(checkpoint=FIXTURES / name, epochs=0, out="run"))
    assert ask(load("run")) == ask(load_checkpoint("run")) == ask(load_checkpoint(FIXTURES / name))
