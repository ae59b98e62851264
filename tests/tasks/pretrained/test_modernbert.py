"""What only ModernBERT has. `test_families.py` compares it with transformers."""

import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import log_softmax
from tokenizers import Tokenizer

from benchmarks.encoder_outputs import TEXTS
from wordlab import InputError, load_checkpoint
from wordlab.research.data.text.packing import pack
from wordlab.research.data.text.spans import entities, word_offsets
from wordlab.research.data.text.spans import spans as spans_of
from wordlab.research.models.encoders.modernbert import ModernBert
from wordlab.research.models.fused_attention import in_blocks
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.losses import class_loss, labelled

FIXTURES = Path(__file__).parents[2] / "fixtures/encoders"
MASKED = FIXTURES / "modernbert-masked"
OLDER = {"layer_types": None, "rope_parameters": None, "position_embedding_type": "sans_pos"}


def edited(base=MASKED, **settings):
    path = Path(shutil.copytree(base, "edited", dirs_exist_ok=True), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return load_checkpoint("edited")


def test_both_spellings_of_the_config_are_one_model():
    older = edited(**OLDER, global_rope_theta=300, local_rope_theta=20.0)
    assert older.fingerprint == load_checkpoint(MASKED).fingerprint
    assert edited(**OLDER, global_rope_theta=7, local_rope_theta=None).module.config.local_base == 7
    assert edited(**OLDER).module.config.local_base == 10_000
    kinds = ("sliding_attention", "sliding_attention", "full_attention")
    edited(layer_types=kinds).save("saved")
    assert load_checkpoint("saved").module.config.layer_types == kinds


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "type 'yarn'"),
        ({"rope_parameters": {"full_attention": {"rope_type": "linear"}}}, "rope_type 'linear'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters should be"),
        ({"classifier_pooling": "max"}, "classifier_pooling 'max'"),
        ({"hidden_activation": "mish"}, "hidden_activation 'mish'"),
        ({"is_causal": True}, "is_causal True"),
        ({"layer_types": ["full_attention"]}, "layer_types should be"),
        ({"num_attention_heads": 3}, "hidden_size should be"),
        ({"mlp_bias": True}, r"lacks the tensor model\.layers\.0\.mlp\.Wi\.bias"),
        ({"intermediate_size": 6}, r"Wi\.weight has the shape \(24, 8\)"),
    ],
)
def test_a_setting_that_is_not_run_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        edited(**settings)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("masked", {"decoder_bias": False}, "a decoder without a bias"),
        ("masked", {"classifier_activation": "mish"}, "classifier_activation 'mish'"),
        ("classifier", {"classifier_activation": "tanh"}, "classifier_activation 'tanh'"),
    ],
)
def test_a_head_that_is_not_run_is_left_out(name, settings, cause, caplog):
    whole = load_checkpoint(base := FIXTURES / f"modernbert-{name}")
    found = edited(base, **settings)
    np.testing.assert_equal(found.without_heads().variables, whole.without_heads().variables)
    assert cause in caplog.text and not {"words", "classifier"} & found.variables["params"].keys()
    assert bool(found.pretrained.as_base) == ("decoder_bias" in settings)
    with pytest.raises(InputError, match=cause if name == "classifier" else "no trained head"):
        found.predict(["a"])


def test_a_classifier_does_not_depend_on_the_decoders_settings(caplog):
    base = FIXTURES / "modernbert-classifier"
    assert edited(base, decoder_bias=False).fingerprint == load_checkpoint(base).fingerprint
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("prefix_space", [False, True])
def test_a_tagger_reads_the_tokens_that_its_tokeniser_gives(prefix_space, cli):
    path = Path(shutil.copytree(FIXTURES / "modernbert-tagger", "tagger"), "tokenizer.json")
    content = json.loads(path.read_text())
    content["pre_tokenizer"]["add_prefix_space"] = prefix_space
    path.write_text(json.dumps(content))
    model, tokenizer = load_checkpoint("tagger"), Tokenizer.from_file(str(path))
    reader = Reader(model.pretrained)

    def tags_of(found, owners):
        ((_, states),) = reader.states([model.pretrained.pieces.marked(np.array(found.ids[1:-1]))])
        firsts = states[[found.word_ids.index(owner) for owner in owners]]
        return [model.classes[x.argmax()] for x in reader.logits("tag_logits", firsts)]

    text = "the river,  near Zoë (the capital of 東) rose: a mess. France is 12 Quiz"
    words = re.findall(r"\w+|\S", text)
    found = tokenizer.encode(words, is_pretokenized=True)
    assert model.tag([words]) == [tags_of(found, range(len(words)))]

    found = tokenizer.encode(text)
    starts = [match.start() for match in re.finditer(r"\w+|\S", text)]
    wanted = tags_of(found, map(found.char_to_word, starts))
    Path("text.txt").write_text(text)
    assert cli("--predict", "tagger", "--input", "text.txt", "--output", "tags.conll").code == 0
    assert Path("tags.conll").read_text().split()[1::2] == wanted and len(set(wanted)) > 1
    spans, none, long = model.tag([text, " ", f"{text} don't!?\n" * 6])
    assert spans == spans_of(text, word_offsets(text), entities(wanted))
    assert none == [] and long[-1]["end"] > 5 * len(text)


def test_a_sentence_encoder_has_bare_tensors_and_no_others():
    folder = Path(shutil.copytree(MASKED, "bare"))
    tensors = load_file(MASKED / "model.safetensors")
    bare = {name[6:]: x for name, x in tensors.items() if name.startswith("model.")}
    save_file(bare, folder / "model.safetensors")
    shutil.copytree(FIXTURES / "mpnet-sentences/1_Pooling", folder / "1_Pooling")
    shutil.copy(FIXTURES / "mpnet-sentences/modules.json", folder)
    found, whole = load_checkpoint(folder), load_checkpoint(MASKED).without_heads()
    np.testing.assert_equal(found.variables, whole.variables)
    assert found.pretrained.pooling.normalize
    extra = {"layers.0.attn_norm.bias": bare["final_norm.weight"]}
    save_file(bare | extra, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"attn_norm\.bias, which is no part"):
        load_checkpoint(folder)


def test_only_tokenizer_json_says_whether_a_text_gets_a_leading_space():
    path = Path(shutil.copytree(MASKED, "spaced"), "tokenizer_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"add_prefix_space": True}))
    assert load_checkpoint("spaced").fingerprint == load_checkpoint(MASKED).fingerprint


@pytest.mark.slow
def test_the_loss_on_packed_texts_is_that_of_transformers_on_each():
    checkpoint = load_checkpoint(folder := FIXTURES / "modernbert-classifier")
    texts, _ = checkpoint.pretrained.pieces.encode([TEXTS[:3]], 126)
    labels = np.array([2, 0, 1])
    batch = labelled(pack(texts, [[1, 0], [2]], 2, 160), labels)
    loss = jax.jit(class_loss(checkpoint.module))(checkpoint.variables["params"], batch, {}, None)
    logits = np.load(folder / "transformers.npz")["ForSequenceClassification"][:3]
    wanted = -log_softmax(logits, axis=1)[np.arange(3), labels].mean()
    assert float(loss[0]) == pytest.approx(wanted, 1e-5)


@pytest.mark.slow
def test_a_long_row_is_read_in_blocks_with_the_same_result():
    checkpoint = edited(max_position_embeddings=4096).without_heads()
    tokens = np.random.default_rng(0).integers(320, size=(1, 2100))
    given = checkpoint.variables, tokens, np.arange(2100)[None] < 2000
    plain = ModernBert(checkpoint.module.config, attention_fn=jax.nn.dot_product_attention)
    ours, whole = (jax.jit(x.apply).lower(*given).compile() for x in (checkpoint.module, plain))
    np.testing.assert_allclose(ours(*given)[0, :2000], whole(*given)[0, :2000], atol=1e-5)
    needs = [x.memory_analysis().temp_size_in_bytes for x in (ours, whole)]
    assert needs[0] < needs[1] / 2


@pytest.mark.parametrize("length", [8, 11])
def test_blocks_cover_a_row_of_any_length(length):
    given = np.random.default_rng(0).normal(size=(3, 2, length, 2, 4)).astype(np.float32)
    near = (abs(np.arange(length) - np.arange(length)[:, None]) <= 1)[None, None]
    found = jax.jit(lambda *x: in_blocks(*x, near, reach=1, size=4))(*given)
    wanted = jax.jit(jax.nn.dot_product_attention)(*given, mask=near)
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.slow
def test_layers_without_biases_run_in_int8():
    bert = load_checkpoint(MASKED).pretrained
    exact, rounded = (Reader(x).embed(TEXTS[:3])[0] for x in (bert, bert.in_int8()))
    assert 0 < abs(exact - rounded).max() < 0.05
