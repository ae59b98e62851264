import dataclasses
import html
from pathlib import Path

import numpy as np
import pytest

import wordlab
from wordlab.experiments.tagger import TINY, Config, run
from wordlab.research.data.text.copies import copy_groups
from wordlab.research.data.text.passages import with_shared_passages
from wordlab.research.errors import InputError
from wordlab.research.tasks.tagging.inputs import PieceReader
from wordlab.research.tasks.tagging.schemes import write_tags

NAMES = {"good": ["great", "lovely superb"], "<b>": ["awful", "broken poor thing"]}


def sentences(count, seed):
    """Words and BIOES tags."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        before = rng.choice(["the", "it", "was", "a", "box"], rng.integers(1, 4)).tolist()
        name = str(rng.choice(NAMES[label := str(rng.choice(list(NAMES)))])).split()
        words = [*before, *name, "."]
        yield words, write_tags([(len(before), len(words) - 1, label)], len(words), "BIOES")


def save(path, tagged):
    blocks = ("".join(map("{} {}\n".format, *sentence)) for sentence in tagged)
    Path(path).write_text("\n".join(blocks))
    return path


def assert_tags_any_length(model):
    words, tags = ([x for one in part for x in one] for part in zip(*sentences(60, 2), strict=True))
    found, empty = model.tag([words, []])
    assert len(found) == len(words) > 256 and empty == []
    assert np.mean(np.array(found) == tags) > 0.9
    text = "  the\u00a0lovely \n superb."
    assert model.tag([text]) == [[{"start": 6, "end": 21, "label": "good", "text": text[6:21]}]]


def test_the_bilstm_learns_reports_and_predicts(cli):
    f1_score = pytest.importorskip("seqeval.metrics").f1_score
    # Only their vectors tell these names' types. The last ten are not trained on.
    kinds = np.random.default_rng(0).choice([0, -1], 110)
    Path("vectors.txt").write_text(
        "".join(f"N{n}" + f" {x} {-1 - x}" * 4 + "\n" for n, x in enumerate(kinds))
    )
    named = [(["a", f"n{n}"], ["O", f"S-{list(NAMES)[x]}"]) for n, x in enumerate(kinds)]
    test = [*sentences(20, 1), *named[100:], (["a", "awful", "."], ["O", "O", "O"])]
    files = {
        "data": save("a.txt", [*sentences(150, 0), *named[:100]]),
        "test_data": save("b.txt", test),
    }
    changes = {"vectors": "vectors.txt", "learning_rate": 0.03, "hidden_size": 12, "out": "run"}
    result = run(dataclasses.replace(TINY, **files, **changes))
    Path("vectors.txt").unlink()

    model = wordlab.load("run")
    words, tags = map(list, zip(*test, strict=True))
    found = model.tag(words)
    assert 0.9 < result["metrics"]["test_f1"] == pytest.approx(f1_score(tags, found))
    assert found[:-1] == tags[:-1] and model.classes == ["<b>", "good"]
    report = Path("run/report.html").read_text()
    assert "a ⟦awful⟧ ." in report and html.escape("<b>: awful") in report and "<b>" not in report
    assert_tags_any_length(model)

    assert cli("--predict", "run", "--input", "b.txt", "--output", "c.txt").code == 0
    assert Path("c.txt").read_text().endswith("a O O\nawful O S-<b>\n. O O\n")


def test_an_encoder_is_fine_tuned_and_kept(bert_folder):
    data = save("a.txt", sentences(150, 0))
    settings = {"max_length": 16, "epochs": 2, "batch_tokens": 256, "learning_rate": 0.01}
    result = run(Config(data=data, encoder=bert_folder, out="run", **settings))
    bert_folder.rename("gone")
    assert result["metrics"]["test_f1"] > 0.95
    test = Config(data=data).corpus().test
    texts = [" ".join(sentence.words) for sentence in test]
    groups = with_shared_passages(copy_groups(texts), texts)
    entities = np.bincount(groups, [len(sentence.entities) for sentence in test])
    independent = entities.sum() ** 2 / (entities**2).sum()  # like sentences count as one
    assert 2 < independent < len(test)
    assert result["metrics"]["test_f1_low"] == pytest.approx(0.025 ** (1 / independent))
    assert "may be anywhere from" in Path("run/report.html").read_text()
    assert_tags_any_length(wordlab.load("run"))
    with pytest.raises(InputError, match=r"wordlab\.load"):
        wordlab.load_checkpoint("run").tag(["great"])
    Path("run/export").rename("lost")
    with pytest.raises(InputError, match="export is missing"):
        wordlab.load("run")


def test_each_word_is_read_at_its_first_piece(bert_folder):
    checkpoint = wordlab.load_checkpoint(bert_folder)
    words = ["the", "", "box" * 30, "\u200b", "lovely,great"] * 9
    windows = list(PieceReader(checkpoint, 16).windows([[], words]))
    firsts = [ids[start] for _, _, ids, starts in windows for start in starts]
    assert firsts == [pieces[0] for pieces in checkpoint.word_pieces(words)]
    assert max(len(window.ids) for window in windows) <= 16


def test_the_bilstms_flags_are_refused_with_an_encoder(cli):
    ended = cli("--experiment", "tagger", "--encoder", "bert", "--vectors", "v.txt")
    assert ended.code == 2 and "--vectors is for the BiLSTM" in ended.err
