import pytest

from wordlab.research.data.text.subwords import Subwords, learn_subwords
from wordlab.research.tasks.translation.inference import texts as module
from wordlab.research.tasks.translation.inference.decoding import BeamSettings
from wordlab.research.tasks.translation.inference.sentences import split_sentences, usual_sentences
from wordlab.research.tasks.translation.inference.unseen import from_vocabulary
from wordlab.research.tasks.translation.scores import score_translations


@pytest.mark.parametrize(
    "marked",
    [
        "A dog runs. |Is it fast? |Yes!",
        'He said "Stop." |She did.',
        "Dr. Meier kam am 3. Mai, z. B. mit 2.5 kg etc. nach St. Gallen.",
        "a dog runs . |a cat sits .",
        "狗在跑。|猫坐着！",
        "वह गया। |वह आई।",
        "",
    ],
)
def test_sentences(marked):
    assert split_sentences(marked.replace("|", "")) == [s.strip() for s in marked.split("|")]


def test_a_translator_of_single_sentences_gets_them_one_at_a_time(monkeypatch):
    sources = ["One dog.", "Two cats.", "狗。", "猫。"]
    subwords = Subwords.restore(learn_subwords(sources, sources, 100))

    def first_sentence(network, weights, texts, search):
        stops = [[i for i, t in enumerate(ids) if subwords.pieces[t] in ".。"] for ids in texts]
        return [[(ids[: found[0] + 1], 0.0)] for ids, found in zip(texts, stops, strict=True)]

    def translated(most):
        search = BeamSettings(1, 1.0, 2.0, 50)
        unseen = from_vocabulary(subwords)
        return module.TextTranslator(None, None, subwords, search, unseen, most).translate(texts)

    monkeypatch.setattr(module, "translate", first_sentence)
    texts = ["One dog. Two cats. One dog.", "", "狗。猫。"]
    assert translated(usual_sentences(sources)) == texts
    assert translated(None) == ["One dog.", "", "狗。"]
    assert usual_sentences(texts[:1] * 3 + sources) == 3


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("一只狗在草地上跑。", "zh"),
        ("犬が芝生の上を走っています。", "char"),
        ("สุนัขวิ่งบนสนามหญ้า", "char"),
        ("A dog runs on the grass in 東京.", "13a"),
    ],
)
def test_bleu_is_100_for_a_perfect_translation_in_any_script(reference, tokenizer):
    scores, signatures = score_translations([reference], [reference])
    assert scores["bleu"] == pytest.approx(100) == scores["bleu_lower_tok"]
    assert f"tok:{tokenizer}|" in signatures["bleu"]
    assert 0 < score_translations([reference[2:]], [reference])[0]["bleu"] < 100
