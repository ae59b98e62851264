import itertools
import json
from pathlib import Path

import pandas as pd
import pytest

import wordlab
from wordlab.research.data.text.spelling import plain
from wordlab.research.tasks.labelling.features.empty_answers import is_empty_answer
from wordlab.research.tasks.labelling.groups.grouping import Grouping
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.keywords.files import read_keywords
from wordlab.research.tasks.labelling.learning.fitting import in_memory
from wordlab.research.tasks.labelling.model.training import EmbeddedCorpus

EMPTY = """No comment.|N/A|n.a.|-|???|xxx|[deleted]|Nothing really, thanks!|I don’t know|no coment|
I can't think of anything at the moment|nothing comes to mind|keine Angabe|k. A.|weiss nicht|
Rien à signaler|je ne sais pas|no sé|Нет замечаний|YORUM YOK|لا يوجد|特になし|特にありません。|
暂时没有意见|ไม่มีค่ะ|없습니다|कुछ नहीं"""
REAL = """too expensive|no wifi|nothing works|not good|no response|no time|thanks|ok|5|👍|
[too slow]|comments|no parking at all|zu teuer|kein Empfang|
rien ne marche|нет связи|高い|在庫がない|没有发票|ไม่อร่อย|不好"""
SUBJECTS = {
    "delivery": "the parcel is late|Anna lost my parcel|no courier came|the courier has no parcel",
    "billing": "the invoice is wrong|no refund yet|my refund lacks an invoice|a fee on the invoice",
}
ROWS = [
    (" and ".join(parts), name)
    for name, sentences in SUBJECTS.items()
    for parts in itertools.permutations(sentences.split("|"), 2)
]


def test_empty_answers_are_told_from_short_real_ones():
    assert [text for text in EMPTY.split("|") if not is_empty_answer(plain(text))] == []
    assert [text for text in REAL.split("|") if is_empty_answer(plain(text))] == []


@pytest.mark.slow
def test_empty_answers_make_a_group_of_their_own_in_training_and_prediction(cli):
    empty = ["no comment"] * 9 + ["no"] * 5 + ["n/a"] * 3 + ["-"]
    rows = pd.DataFrame(ROWS + [(text, "none") for text in empty], columns=["text", "truth"])
    rows.to_csv("survey.csv", index=False)
    flags = "--topics", 2, "--truth-column", "truth", "--exclude-words", "anna", "--out", "run"
    assert cli("--experiment", "classifier", "--data", "survey.csv", *flags).code == 0
    metrics = json.loads(Path("run/result.json").read_text())["metrics"]
    assert metrics["nmi"] == pytest.approx(1) and metrics["topics"] == 2

    name, draft = "no answer", Path("run/draft_keywords.yaml")
    assert len(classes := read_keywords(draft).classes) == 2 and name not in classes
    assert "anna" not in draft.read_text()
    model, new = wordlab.load("run"), ["Nothing to add!", "keine Angabe", "no refund"]
    assert (model.predict(new)["predicted_label"] == name).tolist() == [True, True, False]
    assert model.predict_proba(new)[name].tolist() == [1, 1, 0]
    assert "--exclude-words" in Path("run/report.html").read_text()

    flags = "--data", "survey.csv", "--keywords", draft, "--out", "drafted"
    assert cli("--experiment", "classifier", *flags).code == 0
    found = wordlab.load("drafted").predict(["-", "sin comentarios", "Nothing came, no parcel"])
    assert found["predicted_label"].isna().tolist() == [True, True, False]


@pytest.mark.slow
def test_an_empty_answer_gets_no_subject_from_a_run_that_saw_none():
    dataset = make_dataset([text for text, _ in ROWS], [None] * len(ROWS))
    grouping = Grouping.train(dataset, EmbeddedCorpus.of(dataset, None, 0), 2, 0, in_memory)
    found = grouping.classifier.frame(["no", "no parcel"])
    assert found["predicted_label"].isna().tolist() == [True, False]
    assert found["confidence"][0] == 0.5 and "empty answer" in found["reason"][0]
