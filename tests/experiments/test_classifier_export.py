"""Handing a classifier on: --reasons, --export, and the endpoint in examples/."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import wordlab
from tests.experiments.test_classifier import WORDS, tickets, train
from wordlab.estimators import TextClassifier
from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features import encoder, ngrams
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.hashes import digests
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

ROOT = Path(__file__).parents[2]
FINISHED = ROOT / "tests/fixtures/release-2/finished"
STORED = ROOT / "tests/fixtures/classifier_export"
ENV = os.environ | {"PYTHONPATH": str(ROOT)}
FOOTER = "Kind regards from Ottilie Vandersloot at the front desk of the Quarrendon office."
STORY = "Cornelius Abernathy has leukaemia and his card was stolen in Tewkesbury"
PLANTED = [
    ("refund for zbigniewa, account 88231907755", "billing"),
    ("Re: refund for Zbigniewa account 88231907755!", "billing"),
    ("password of józefina, or jozefina", "login"),
    ("欧阳锋欧阳锋欧阳锋 parcel", "shipping"),
    ("my solicitor thrupplewaite will sue", "legal"),
    ("qwxzvkj", None),
    *[(f"Ticket 88{n}: Featherstone had her password phished in town", "login") for n in range(6)],
    (STORY, "billing"),
    (f"We are sorry to hear that {STORY}, and will send a new one by Friday at noon", "billing"),
    ("tr0ub4dor fails", "login"),
    ("Please reset it, and tell us if the account is still locked.\n> tr0ub4dor fails", "login"),
    ("charged twice on 4929 1234 5678, write to k.oyelaran@mail.example, Müllerová", "billing"),
    ("MULLEROVA's parcel 4929-1234-5678 is late: see https://oyelaran.example/x", "shipping"),
    ("k.oyelaran@mail.example is locked out since gb29nwbk60161331 was added", "login"),
    ("my invoice went to GB29NWBK60161331 (www.oyelaran.example)", "billing"),
]
SECRETS = ["zbigniewa", "88231907755", "jozefina", "欧阳锋", "锋", "thrupplewaite", "qwxzvkj"]
SECRETS += ["vandersloot", "quarrendon", "featherstone", "abernathy", "tr0ub4dor", "oyelaran"]
SECRETS += ["gb29nwbk60161331"]
NEW = ["a refund of the invoice", "locked account", "the courier has my parcel", "", "n/a"]


def planted():
    frame, rng = tickets(200), random.Random(0)
    frame["label"] = frame["truth"].where(frame["id"] < 80)
    frame["text"] += [f"\n-- \n{FOOTER}" * (rng.random() < 0.4) for _ in range(len(frame))]
    return pd.concat([frame[["text", "label"]], pd.DataFrame(PLANTED, columns=["text", "label"])])


def content_of(folder):
    """Every byte, with JSON's escapes undone, and every array."""
    data, arrays = b"", []
    for path in folder.iterdir():
        data += path.read_bytes()
        if path.suffix == ".json":
            data += json.dumps(json.loads(path.read_bytes()), ensure_ascii=False).encode()
        if path.suffix == ".npz":
            arrays += np.load(path).values()
    return data, arrays


def traces(data, texts):
    """The secrets, beginnings of texts and hashes of either that some bytes hold."""
    lower, texts = data.lower(), list(map(plain, texts))
    words = [*SECRETS, *(text[:25] for text in texts), *digests(texts)]
    found = [word for word in words if word.encode() in lower]
    hashes = zip(SECRETS, ngrams._hashes(SECRETS), strict=True)
    return found + [word for word, key in hashes if key.tobytes() in data]


@pytest.fixture(scope="module")
def handed(tmp_path_factory):
    """A run with secrets, keywords and a threshold, and its export."""
    home = tmp_path_factory.mktemp("zbigniewa")
    (home / "keywords.json").write_text(json.dumps(WORDS))
    train(planted(), home / "run", keywords=str(home / "keywords.json"), min_precision=0.8)
    return home / "run", home / "model", wordlab.load(home / "run").export(home / "model")


@pytest.mark.slow
def test_no_byte_of_an_export_holds_a_text_or_a_rare_word(handed):
    run, model, told = handed
    texts = planted()["text"]
    in_run = b"".join(path.read_bytes() for path in run.glob("classifier.*"))
    assert {"zbigniewa", "qwxzvkj", "vandersloot"} <= set(traces(in_run, texts))
    data, arrays = content_of(model)
    assert traces(data, texts) == []
    assert {array.shape[1] for array in arrays if array.ndim > 1 and array.size} == {4}
    words = (model / "vocabulary.txt").read_text().split()
    assert {"refund", "mullerova"} <= set(words) and "4929" not in words
    assert (model / "contents.txt").read_text() == told
    assert "at least 2 different texts" in told and "never predicts 'legal'" in told
    assert not wordlab.load(model)._classifier.model.weights["svm"][:, 1].any()


@pytest.mark.slow
def test_an_excluded_word_leaves_no_ngram(handed, cli):
    assert (
        cli("--export", handed[0], "--output", "less", "--exclude-words", "Müllerová", "fund").code
        == 0
    )
    before, after = (
        set((x / "vocabulary.txt").read_text().split()) for x in (handed[1], Path("less"))
    )
    assert before - after == {"mullerova"}
    others = [word for word in BagOfWords(planted()["text"]).words if "llerov" not in word]
    own = np.setdiff1d(*(ngrams._char_ngrams(x).keys for x in (["mullerova"], others)))
    for folder, held in (handed[1], True), ("less", False):
        known = wordlab.load(folder)._classifier.featurizer.ngrams.characters.keys
        assert set(np.isin(own, known)) == {held}


def test_a_group_counts_once_for_every_kind_of_ngram_in_any_block(monkeypatch):
    monkeypatch.setattr(ngrams, "_BLOCK", 5)
    bags = BagOfWords(["a red fox", "b hot tin", "c red fox", "g hot tin"])
    fitted = ngrams.NgramVectorizer.fit(bags, 2, min_df=2, groups=np.array([1, 0, 1, 2]))
    alone = ngrams.NgramVectorizer.fit(BagOfWords(bags.texts[1::2]), 2, min_df=2)
    for table, expected in zip(fitted, alone, strict=True):
        assert len(table.keys) and table.keys.tolist() == expected.keys.tolist()


@pytest.mark.slow
def test_an_export_agrees_as_it_says_and_claims_no_precision(handed):
    run, model, told = handed
    texts = [text + f"\n-- \n{FOOTER}" * (n % 2) for n, text in enumerate(tickets(600).text[200:])]
    one, other = (wordlab.load(x).predict_proba(texts).idxmax(axis=1) for x in (run, model))
    stated = json.loads((model / "export.json").read_bytes())["agreement"]
    assert (one == other).mean() == pytest.approx(stated, abs=0.06) and stated > 0.85
    assert f"{stated:.1%}" in told and "no promise for this model" in told
    frame = wordlab.load(shutil.copytree(model, "moved")).predict([*NEW, *texts])
    assert frame["predicted_label"][:5].fillna("").tolist() == [*WORDS, "", ""]
    assert frame["reason"][0].startswith("words: ")
    unsure = frame["confidence"] < wordlab.load(run)._classifier.threshold
    assert unsure[5:].any() and frame["reason"].str.startswith("held back").equals(unsure)


@pytest.mark.slow
def test_reasons_quote_training_texts_only_where_that_is_said(handed, cli):
    tickets(260)[200:].to_csv("new.csv")
    frames = {}
    for kind in "examples", "words", "none":
        flags = ["--reasons", kind] * (kind != "examples")
        ended = cli("--predict", handed[0], "--input", "new.csv", "--output", f"{kind}.csv", *flags)
        frames[kind] = frame = pd.read_csv(f"{kind}.csv").fillna("")
        assert ("--reasons words" in ended.err) == (kind == "examples"), ended.err
        assert frame["reason"].str.contains('like "').any() == (kind == "examples")
        assert frame.drop(columns="reason").equals(frames["examples"].drop(columns="reason"))
    assert frames["words"]["reason"].all()
    assert frames["none"]["reason"].str.fullmatch(r"(held back, probably \w+)?").all()
    with pytest.raises(wordlab.InputError, match="'words' or 'none'"):
        wordlab.load(handed[0]).predict(NEW, reasons="word")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["several", "groups", "classifier_encoder"])
def test_the_releases_runs_export(name, cli):
    ended = cli("--export", FINISHED / name, "--output", "owner/model")
    assert ended.code == 0 and "agrees with the run" in ended.out, ended.err
    assert ("phrases from the texts" in ended.out) == (name == "groups")
    assert ("a copy of its encoder" in ended.out) == (name == "classifier_encoder")
    source = FINISHED.parent / "tickets.csv"
    assert cli("--predict", "owner/model", "--input", source, "--output", "out.csv").code == 0
    texts, labels = pd.read_csv("out.csv")[["text", "predicted_label"]].T.to_numpy()
    run = wordlab.load(FINISHED / name)
    assert np.mean(run.predict(texts)["predicted_label"] == labels) > 0.85
    vectors = run._classifier.featurize(list(texts)).vectors
    for array in content_of(Path("owner/model"))[1]:
        for rows in (array, array.T) if array.ndim == 2 else ():
            if rows.shape[1] == vectors.shape[1] and len(rows):
                assert (rows @ vectors.T).max(axis=1).max() != pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_an_encoder_from_the_hub_is_named_and_fast_needs_none(monkeypatch):
    run = Path(shutil.copytree(FINISHED / "classifier_encoder", "run"))
    saved = json.loads((run / "config.json").read_bytes())
    (run / "config.json").write_text(json.dumps(saved | {"commits": {"tiny_bert": "abc"}}))
    read, tiny = Pretrained.read, str(FINISHED.parent / "tiny_bert")
    monkeypatch.setattr(Pretrained, "read", lambda name: read({"tiny_bert@abc": tiny}[name]))
    assert "hub: tiny_bert@abc" in wordlab.load(run).export("named")
    assert "encoder" not in wordlab.load(run).export("fast", fast=True)
    assert not [*Path("named").glob("encoder*.npz"), *Path("fast").glob("encoder*")]
    texts = ["a lovely box came", "awful"]
    assert wordlab.load("named").predict(texts)["predicted_label"].tolist() == ["good", "bad"]
    monkeypatch.delattr(encoder, "read_encoder")
    assert wordlab.load("fast").predict(texts)["predicted_label"].tolist() == ["good", "bad"]


@pytest.mark.slow
def test_an_export_is_whole_or_absent_and_replaces_nothing(cli, monkeypatch):
    run, model = FINISHED / "classifier", shutil.copytree(STORED / "format-1", "model")
    Path("notes").write_text("text\nmine\n")
    for words, told in [
        (["--export", run, "--output", "notes"], "in use"),
        (["--export", run, "--output", model], "in use"),
        (["--export", run], "--output"),
        (["--export", model, "--output", "new"], "an export already"),
        (["--export", FINISHED / "tagger", "--output", "new"], "takes a classifier run"),
        (["--resume", model], "is an export"),
        (["--predict", model, "--input", "notes", "--output", "model/export.json"], "overwrite"),
    ]:
        ended = cli(*words)
        assert ended.code == 2 and told in ended.err, ended.err
    monkeypatch.setattr(np, "savez", Mock(side_effect=OSError("The disk is full")))
    assert cli("--export", run, "--output", "new").code == 2
    assert sorted(path.name for path in Path().iterdir()) == ["model", "notes"]
    Path("model/classifier_weights.npz").write_bytes(b"PK")
    with pytest.raises(wordlab.InputError, match="damaged"):
        wordlab.load(model)
    Path("model/export.json").write_text('{"format": 2, "experiment": "", "settings": {}}')
    with pytest.raises(wordlab.InputError, match="newer"):
        wordlab.load(model)


@pytest.mark.slow
def test_a_stored_export_keeps_its_answers_and_no_model_imports_jax(handed):
    code = f"""
import sys, wordlab
from wordlab.experiments.harness.cli import main
for folder in sys.argv[1:]:
    wordlab.load(folder).predict(["a refund"])
    main(["--predict", folder, "--input", {str(STORED / "input.csv")!r}, "--output", "out.csv"])
assert not {{"jax", "flax"}} & sys.modules.keys()"""
    folders = handed[0], FINISHED / "groups", STORED / "format-1"
    subprocess.run([sys.executable, "-c", code, *folders], env=ENV, check=True)
    expected = pd.read_csv(STORED / "expected-1.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, atol=1e-4)


@pytest.mark.slow
def test_the_estimator_leaves_the_texts_out_of_its_pickle():
    texts, labels = planted()["text"], planted()["label"]
    private = {"keywords": {"billing": ["refund", "Zbigniewa"]}, "classes": {"legal": "Quarrendon"}}
    model = TextClassifier(keep_texts=False, **private).fit(texts, labels)
    assert traces(pickle.dumps(model), texts) == ["zbigniewa", "quarrendon"]
    model.set_params(keywords=None, classes=None)
    assert traces(saved := pickle.dumps(model), texts) == []
    assert pickle.loads(saved).predict(NEW[:3]).tolist() == list(WORDS)
    assert model.agreement_ > 0.85 and model.estimate_ is None and "refund" in model.vocabulary_
    with pytest.raises(wordlab.InputError, match="two different texts"):
        model.fit(["a refund", "my password"], ["billing", "login"])


@pytest.mark.slow
def test_the_endpoint_answers_many_clients_and_refuses_bad_requests():
    command = [sys.executable, ROOT / "examples/serve.py", STORED / "format-1", "--port", "0"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")

            def post(body):
                return json.load(direct.open(address, json.dumps(body).encode(), timeout=60))

            texts = ["a lovely box came", "a poor thing", ""] * 4
            with ThreadPoolExecutor(4) as pool:
                answers = list(pool.map(post, ({"texts": [text]} for text in texts)))
            assert [row["predicted_label"] for (row,) in answers] == ["good", "bad", None] * 4
            assert answers[2][0]["confidence"] is None and post({"texts": []}) == []
            for body in [], {"texts": "one"}, {"texts": [1]}, {"text": ["one"]}:
                with pytest.raises(urllib.error.HTTPError) as refused:
                    post(body)
                with refused.value as response:
                    assert response.code == 400 and "texts" in json.load(response)["error"]
        finally:
            server.terminate()
