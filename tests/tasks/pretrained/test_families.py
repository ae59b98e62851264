"""Each family and head beside transformers. `python -m benchmarks.bert fixtures` made the files."""

import json
import os
import shutil
import tracemalloc
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import special

from benchmarks.encoder_outputs import PAIRS, TEXTS, WORDS, gaps
from wordlab import InputError, load_checkpoint
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

FIXTURES = Path(__file__).parents[2] / "fixtures/encoders"
NAMES = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())


@cache
def tiny(name):
    return load_checkpoint(FIXTURES / name)


def reference(name):
    return dict(np.load(FIXTURES / name / "transformers.npz"))


def edited(name, **settings):
    path = Path(shutil.copytree(FIXTURES / name, name, dirs_exist_ok=True), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return load_checkpoint(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_tokens_states_and_heads_are_those_of_transformers(name):
    found = gaps(tiny(name), reference(name))
    assert len(found) > 2 and all(gap < 1e-4 for gap in found.values()), found


@pytest.mark.slow
def test_the_smallest_bert_on_the_hub_gives_what_transformers_gave():
    try:
        checkpoint = load_checkpoint("google/bert_uncased_L-2_H-128_A-2")
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    found = gaps(checkpoint, dict(np.load(FIXTURES / "smallest_bert.npz")))
    assert "ForMaskedLM" in found and all(gap < 1e-4 for gap in found.values()), found
    assert "france" in checkpoint.fill_mask(TEXTS[:1], 10)["word"].tolist()


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_checkpoint_has_the_tensors_and_settings_that_transformers_wrote(name):
    tiny(name).save("saved")
    again = load_checkpoint("saved").pretrained
    assert again.fingerprint == tiny(name).fingerprint
    assert again.pooling == tiny(name).pretrained.pooling
    ours, theirs = (load_file(Path(x, "model.safetensors")) for x in ("saved", FIXTURES / name))
    if name == "mpnet-sentences":  # transformers takes a bare encoder with its prefix too
        ours = {key.removeprefix("mpnet."): tensor for key, tensor in ours.items()}
    np.testing.assert_equal(ours, theirs)
    ours, theirs = (
        json.loads(Path(x, "config.json").read_text()) for x in ("saved", FIXTURES / name)
    )
    if rope := theirs.get("rope_parameters"):  # version 4's spelling, which 5 reads too
        theirs["global_rope_theta"] = rope["full_attention"]["rope_theta"]
        theirs["local_rope_theta"] = rope["sliding_attention"]["rope_theta"]
    assert (ours | {"label2id": None}).items() <= (theirs | {"label2id": None}).items()


@pytest.mark.parametrize("name", ["roberta-masked", "mpnet-masked", "distilbert-masked"])
def test_the_vocabulary_files_of_older_checkpoints_give_the_same_tokens(name):
    path = Path(shutil.copytree(FIXTURES / name, name), "tokenizer.json")
    model = json.loads(path.read_text())["model"]
    path.unlink()
    if name.startswith("roberta"):
        path.with_name("vocab.json").write_text(json.dumps(model["vocab"]))
        path.with_name("merges.txt").write_text("\n".join(map(" ".join, model["merges"])))
    else:
        path.with_name("vocab.txt").write_text("\n".join(model["vocab"]))
    old, new = load_checkpoint(name).pretrained.pieces, tiny(name).pretrained.pieces
    for columns in ([TEXTS], list(zip(*PAIRS, strict=True))):
        np.testing.assert_equal(old.encode(columns, 100), new.encode(columns, 100))


def test_a_sentencepiece_model_alone_is_refused_with_the_remedy():
    shutil.copytree(FIXTURES / "xlm-roberta-classifier", "old")
    Path("old/tokenizer.json").rename("old/sentencepiece.bpe.model")
    with pytest.raises(InputError, match=r"no tokenizer\.json.*save_pretrained"):
        load_checkpoint("old")


def test_loading_holds_no_tensor_twice(tiny_bert, tmp_path):
    table = np.ones((2**19, 16), np.float32)
    weights = {**tiny_bert.without_heads().weights, "tokens": {"embedding": table}}
    config = tiny_bert.config._replace(vocabulary=len(table))
    replace(tiny_bert, config=config, weights=weights).export(tmp_path)
    tracemalloc.start()
    loaded = Pretrained.read(str(tmp_path)).weights["tokens"]["embedding"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * table.nbytes and np.array_equal(loaded, table)
    assert jax.device_put(loaded).unsafe_buffer_pointer() == loaded.ctypes.data


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta-tagger", "mpnet-masked", "modernbert-masked"])
def test_the_bare_module_reads_padded_rows_as_embed_reads_texts(name):
    checkpoint = tiny(name).without_heads()
    ids = checkpoint.with_marks(np.concatenate(checkpoint.word_pieces(["the", "river"])))
    tokens = np.pad(ids, (0, 3))[None]
    mask = np.arange(tokens.size)[None] < len(ids)
    states = jax.jit(checkpoint.module.apply)(checkpoint.variables, tokens, mask)
    wanted = tiny(name).embed([" the river"])[0]
    np.testing.assert_allclose(np.asarray(states)[mask].mean(axis=0), wanted, atol=1e-5)
    fresh = jax.eval_shape(checkpoint.module.init, jax.random.key(0), tokens)
    heads = {"words", "pooler"} if name.startswith("modernbert") else {"words"}
    assert fresh["params"].keys() == {*heads, *checkpoint.variables["params"]}


@pytest.mark.parametrize(
    ("trained", "kept"),
    [((), set()), (("words",), {"words"}), (("follows",), {"follows", "pooler"})],
)
def test_a_head_that_was_never_trained_is_not_saved(trained, kept, bert_folder, caplog):
    whole = load_checkpoint(bert_folder)
    bare, weights = whole.without_heads(), whole.variables["params"]
    fresh = jax.tree.map_with_path(lambda path, x: x * (path[-1].key != "bias"), weights)
    given = fresh | bare.variables["params"] | {name: weights[name] for name in trained}
    for checkpoint in (whole, bare):
        checkpoint.save("saved", {"params": given})
        saved = load_checkpoint("saved").variables["params"]
        assert saved.keys() == kept | bare.variables["params"].keys()
    assert "never trained" in caplog.text


def test_a_classifier_predicts_by_its_own_label_names():
    model = tiny("distilbert-classifier")
    logits = reference("distilbert-classifier")["ForSequenceClassification"][:3]
    found = model.predict(pd.Series([*TEXTS[:3], " "], index=list("abcd")))
    assert model.classes == ["no", "maybe", "yes"] and found.loc["d"].isna().all()
    assert found["predicted_label"][:3].tolist() == [model.classes[x] for x in logits.argmax(1)]
    wanted = special.softmax(logits, axis=1).max(axis=1)
    np.testing.assert_allclose(found["confidence"][:3], wanted, atol=1e-5)
    assert model.predict([]).empty

    several = edited("distilbert-classifier", problem_type="multi_label_classification")
    np.testing.assert_allclose(several.predict_proba(TEXTS[:3]), special.expit(logits), atol=1e-5)
    wanted = ["; ".join(np.array(model.classes)[row > 0]) for row in logits]
    assert several.predict(TEXTS[:3])["predicted_label"].tolist() == wanted and any(wanted)


@pytest.mark.parametrize(
    "declared",
    [
        {"problem_type": "regression"},
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}},
    ],
)
def test_a_score_is_not_squashed_where_the_checkpoint_says_so(declared):
    model, sides = edited("bert-scorer", **declared), list(zip(*PAIRS, strict=True))
    wanted = reference("bert-scorer")["ForSequenceClassification"][-len(PAIRS) :, 0]
    np.testing.assert_allclose(model.score(*sides), wanted, atol=1e-5)
    assert model.predict(*sides).to_dict("list") == {"score": model.score(*sides).tolist()}


def test_every_word_of_a_long_text_is_tagged_and_spans_point_into_the_string():
    model, text = tiny("roberta-tagger"), "  " + "\t ".join(WORDS * 12)
    tags, none, spans = model.tag([[*WORDS * 12, "", "x" * 300], [], text])
    assert len(tags) == 12 * len(WORDS) + 2 and len(set(tags)) > 1 and none == []
    assert spans[-1]["end"] > 0.9 * len(text)
    assert all(span["text"] == text[span["start"] : span["end"]] for span in spans)


def test_either_spelling_of_the_mask_is_filled_with_plain_words():
    model = tiny("roberta-masked")
    found = model.fill_mask(["the <mask> rose", "the [MASK] rose"], top=320)
    first, second = (rows["probability"].tolist() for _, rows in found.groupby("text"))
    assert first == pytest.approx(second, abs=1e-6)
    assert "river" in found["word"].tolist() and not found["word"].str.contains("Ġ| ").any()


@pytest.mark.parametrize(
    ("name", "ask", "message"),
    [
        ("bert-tagger", lambda x: x.predict(["a"]), "tags words, with tag"),
        ("bert-scorer", lambda x: x.tag(["a"]), "gives a score"),
        ("distilbert-classifier", lambda x: x.score(["a"]), "predicts classes"),
        ("distilbert-classifier", lambda x: x.predict(["a"], ["b", "c"]), "1 texts, and 2"),
        ("mpnet-masked", lambda x: x.predict(["a"]), "no trained head"),
        ("mpnet-sentences", lambda x: x.embed(["a"], "passage"), "It has: .*query"),
    ],
)
def test_asking_for_what_a_checkpoint_lacks_names_what_it_has(name, ask, message):
    with pytest.raises(InputError, match=message):
        ask(tiny(name))


@pytest.mark.parametrize("name", NAMES)
def test_tokenize_pads_the_ids_of_transformers(name, caplog):
    checkpoint, wanted = tiny(name), json.loads(reference(name)["ids"].item())
    tokens, mask, segments = checkpoint.tokenize(*zip(*PAIRS, strict=True))
    found = [row[real].tolist() for row, real in zip(tokens, mask, strict=True)]
    assert found == wanted[len(TEXTS) :]
    pieces = checkpoint.pretrained.pieces
    assert {pieces.names[index] for index in tokens[~mask]} == {pieces.special["pad_token"]}
    assert not segments[~mask].any()
    assert f"of {len(PAIRS)} texts were cut to {checkpoint.max_length} tokens" in caplog.text


@pytest.mark.slow
def test_tokenized_pairs_go_into_the_module():
    checkpoint = tiny("bert-scorer")
    batch = checkpoint.tokenize(["a", "The capital of France"], ["mess", "is"], max_length=8)
    apply = jax.jit(checkpoint.module.apply)
    wanted = apply(checkpoint.variables, batch.tokens, batch.mask, token_type_ids=batch.segments)
    np.testing.assert_array_equal(apply(checkpoint.variables, *batch), wanted)
    assert batch.tokens.shape == (2, 8) and batch.segments.any()
    with pytest.raises(InputError, match="max_length must be from 5 to"):
        checkpoint.tokenize(["a"], ["b"], max_length=10_000)
