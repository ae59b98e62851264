"""GPT-2 and Llama beside transformers. `python -m benchmarks.decoders fixtures` made the files."""

import json
import shutil
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import log_softmax

from benchmarks.decoder_outputs import PROMPTS, TEXTS, TINY_TOKENS, gaps, other_continuations
from wordlab import InputError, load_checkpoint
from wordlab.research.tasks.decoders import inference
from wordlab.research.tasks.decoders.pretrained import PretrainedDecoder
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

FIXTURES = Path(__file__).parents[2] / "fixtures/decoders"
NAMES = sorted(path.name for path in FIXTURES.iterdir())
METASPACE = "llama-sharded"


@cache
def tiny(name):
    return load_checkpoint(FIXTURES / name)


def reference(name):
    return dict(np.load(FIXTURES / name / "transformers.npz"))


def edited(name, tensors=None, **settings):
    path = Path(shutil.copytree(FIXTURES / name, name), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    if tensors:
        save_file(tensors(load_file(weights := f"{name}/model.safetensors")), weights)
    return name


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_tokens_and_logits_are_those_of_transformers(name):
    found = gaps(tiny(name), reference(name))
    assert found["tokens"] == 0 and found["logits"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2-untied", METASPACE])
def test_greedy_tokens_are_those_of_transformers(name):
    assert other_continuations(tiny(name), reference(name), TINY_TOKENS, alone=False) == 0


@pytest.mark.slow
def test_a_sample_depends_on_its_text_and_the_seed_and_not_on_the_batch():
    generate = tiny("gpt2-untied").generate
    long, empty, short, again = generate([PROMPTS[-1], "", "A", "A"], 8)
    assert (generate([""], 8), generate(["A"], 8)) == ([empty], [short])
    assert generate(["B", "A", "C", PROMPTS[-1]], 8)[1::2] == [short, long]
    assert len({short, again, empty, *generate(["A"], 8, seed=1)}) == 4
    assert generate([]) == []


@pytest.mark.parametrize("name", ["gpt2", METASPACE])
def test_a_continuation_keeps_its_space_and_a_texts_tokens_join_up(name):
    tokenizer = tiny(name).pretrained.tokenizer
    first, whole = tokenizer.cut(["The", "The river 😀"])
    assert tokenizer.continuation("The", whole[len(first) :].tolist()) == " river 😀"
    assert tokenizer.continuation("", whole.tolist()) == "The river 😀"
    for text, ids in zip(TEXTS, tokenizer.cut(TEXTS), strict=True):
        parts = list(tokenizer.parts(text))
        assert "".join(parts) == text and len(parts) == len(ids)


@pytest.mark.slow
def test_a_score_is_from_start_to_end_in_windows_and_whatever_the_batch():
    model, texts = tiny(METASPACE), pd.Series([" ".join(TEXTS[:4]), "", "A 😀"], [5, 6, 7])
    ids = np.array([1, *model.pretrained.tokenizer.cut(texts[:1].tolist())[0], 2])
    windows = np.stack([np.resize(ids[start:], 97) for start in range(0, len(ids) - 49, 48)])
    logits = jax.jit(model.module.apply)(model.variables, windows[:, :-1])
    losses = -np.take_along_axis(log_softmax(logits, axis=-1), windows[:, 1:, None], -1)[..., 0]
    wanted = np.r_[losses[0], losses[1:, 48:].ravel()][: len(ids) - 1]
    tokens, scores = model.surprisal(texts), model.score(texts)
    assert len(windows) > 1 and list(tokens) == ["text", "token", "surprisal", "unknown"]
    np.testing.assert_allclose(tokens.query("text == 0")["surprisal"], wanted, atol=1e-4)
    assert scores.loc[5].tolist() == pytest.approx(
        [-wanted.sum(), np.exp(wanted.mean()), len(wanted), 0], rel=1e-5
    )
    assert np.isnan(scores["perplexity"][6]) and model.score([]).empty
    assert model.score(["other", texts[7]]).loc[1].tolist() == scores.loc[7].tolist()


def test_attention_in_parts_is_attention(monkeypatch):
    monkeypatch.setattr(inference, "_QUERIES_AT_ONCE", 4)
    model, tokens = tiny(METASPACE), np.arange(20).reshape(2, 10)
    modules = model.module, inference._for_width(model.module, 10)
    both = jax.jit(lambda: [x.apply(model.variables, tokens, tokens != 10) for x in modules])()
    assert modules[1].attention_fn
    np.testing.assert_allclose(*(x[tokens != 10] for x in both), atol=1e-5)


@pytest.mark.parametrize("name", ["gpt2", METASPACE])
def test_a_saved_copy_has_the_tensors_and_files_that_transformers_wrote(name):
    tiny(METASPACE).save("saved")
    tiny(name).save("saved")
    theirs = {
        k: x for f in (FIXTURES / name).glob("*.safetensors") for k, x in load_file(f).items()
    }
    np.testing.assert_equal(load_file("saved/model.safetensors"), theirs)
    for file in ("generation_config.json", "chat_template.jinja"):
        ours, given = (
            [x.read_text() for x in Path(y).glob(file)] for y in ("saved", FIXTURES / name)
        )
        assert ours == given
    np.testing.assert_equal(load_checkpoint("saved").tokenize(TEXTS), tiny(name).tokenize(TEXTS))
    with pytest.raises(InputError, match=r"The variables lack .*, of shape"):
        tiny(name).save("saved", {"params": {}})


def test_older_files_give_the_same_model():
    def bare(tensors):
        kept = {"h.0.attn.bias": np.ones((1, 1, 4, 4), bool)}
        kept["lm_head.weight"] = tensors["transformer.wte.weight"]
        return kept | {name.removeprefix("transformer."): x for name, x in tensors.items()}

    path = Path(edited("gpt2", bare), "tokenizer.json")
    model = json.loads(path.read_text())["model"]
    path.unlink()
    path.with_name("vocab.json").write_text(json.dumps(model["vocab"] | {"<|endoftext|>": 300}))
    path.with_name("merges.txt").write_text("\n".join(map(" ".join, model["merges"])))
    path.with_name("tokenizer_config.json").write_text('{"add_bos_token": true}')
    old, new = load_checkpoint("gpt2"), tiny("gpt2")
    np.testing.assert_equal(old.variables, new.variables)
    np.testing.assert_equal(
        old.tokenize(TEXTS), new.tokenize([f"<|endoftext|>{text}" for text in TEXTS])
    )
    scaling = {"type": "linear", "factor": 2}
    older = edited("llama", rope_parameters=None, rope_theta=100, rope_scaling=scaling)
    assert load_checkpoint(older).module.positions == tiny("llama").module.positions


def test_a_special_token_that_the_model_has_no_row_for_is_plain_text():
    path = Path(edited("gpt2"), "tokenizer.json")
    content = json.loads(path.read_text())
    content["added_tokens"].append(content["added_tokens"][0] | {"id": 301, "content": "<pad>"})
    path.write_text(json.dumps(content))
    texts = ["a <pad>", "b"]
    np.testing.assert_equal(load_checkpoint("gpt2").tokenize(texts), tiny("gpt2").tokenize(texts))


def _with(name):
    return {"tensors": lambda tensors: tensors | {name: np.ones((301, 8), "f")}}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2}}, "rope_type 'yarn'"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "mish"}, "hidden_act 'mish'"),
        ("llama", {"model_type": "qwen2"}, "'qwen2'.*'gpt2' or 'llama'"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "next token"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantised"),
        ("llama", {"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ("llama", {"num_key_value_heads": 3}, "do not fit"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"n_embd": "8"}, "n_embd should be a positive number"),
        ("gpt2", {"n_layer": 1}, "has the tensor transformer.h.1"),
        ("gpt2", _with("lm_head.weight"), "has another lm_head.weight"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(name, change, message):
    with pytest.raises(InputError, match=message):
        load_checkpoint(edited(name, **change))


def test_slips_get_the_remedy_of_their_caller(cli):
    Path("in.txt").write_text("A\n")
    ended = cli("--predict", FIXTURES / "gpt2", "--input=in.txt", "--output=x", "--max-tokens=96")
    assert ended.code == 2 and "lower --max-tokens to 95" in ended.err
    with pytest.raises(InputError, match=r"Text 2 has 200 tokens and max_tokens .* the text\.$"):
        tiny("gpt2").generate(["A", "~" * 200])
    with pytest.raises(InputError, match=r"^top_k cannot be 0"):
        tiny("gpt2").generate(["A"], top_k=0)
    with pytest.raises(InputError, match="single texts"):
        tiny("gpt2").score(["A"], ["B"])
    with pytest.raises(InputError, match="is a decoder"):
        Pretrained.read(str(FIXTURES / "gpt2"))
    with pytest.raises(InputError, match="is no decoder"):
        PretrainedDecoder.read(str(FIXTURES.parent / "encoders/bert-tagger"))


def test_predict_writes_a_line_for_each_line_and_a_table_as_it_is(cli, monkeypatch):
    Path("in.txt").write_text("A\n\n")
    [ids] = tiny("gpt2").pretrained.tokenizer.cut([" a\nb"])
    replaced = "wordlab.research.tasks.decoders.model.continuations"
    monkeypatch.setattr(replaced, lambda *_: [ids.tolist()] * 2)
    for output in ("out.txt", "out.csv"):
        assert cli("--predict", FIXTURES / "gpt2", "--input=in.txt", "--output", output).code == 0
    assert Path("out.txt").read_text() == " a\\nb\n" * 2
    assert pd.read_csv("out.csv")["continuation"].tolist() == [" a\nb"] * 2


@pytest.mark.parametrize(
    ("file", "template", "start"),
    [
        ("chat_template.jinja", "{{ 'Q' + role }}", "<|endoftext|>"),
        ("tokenizer_config.json", "{{ 'Q' + role }}", "<|endoftext|>"),
        ("tokenizer_config.json", "{{ bos_token + role }}", "Q"),
    ],
)
def test_a_plain_text_does_not_start_after_the_mark_of_a_turn(file, template, start):
    path = Path(edited("llama"), "tokenizer_config.json")
    settings = json.loads(path.read_text()) | {"bos_token": "Q"}
    path.with_name(file).write_text(template)
    path.write_text(
        json.dumps(settings | ({"chat_template": template} if file == path.name else {}))
    )
    load_checkpoint("llama").save("copy")
    for name in ("llama", "copy"):
        tokenizer = PretrainedDecoder.read(name).tokenizer
        assert tokenizer.pieces.joined(tokenizer.start) == start


def test_a_large_model_is_saved_in_several_files_over_a_small_one(monkeypatch):
    tiny("llama").save("saved")
    monkeypatch.setattr("wordlab.research.data.io.hub._LARGEST_FILE", 4000)
    tiny("gpt2").save("saved")
    assert len(list(Path("saved").glob("*.safetensors"))) > 2
    np.testing.assert_equal(load_checkpoint("saved").variables, tiny("gpt2").variables)
