import random

import numpy as np
import pytest

from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.groups.grouping import Grouping
from wordlab.research.tasks.labelling.groups.languages import Languages
from wordlab.research.tasks.labelling.groups.multilingual import follow_languages
from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.learning.fitting import in_memory
from wordlab.research.tasks.labelling.model.training import EmbeddedCorpus

FILLERS = {
    "en": "the and with from this that was were have not very about",
    "de": "der die das und mit nicht eine wurde aber auch sehr noch",
}
SUBJECTS = [
    ("en", "parcel courier depot tracking"),
    ("en", "invoice refund payment fee"),
    ("de", "paket kurier lieferung sendung"),
    ("de", "rechnung erstattung zahlung gebühr"),
]


def texts_about(language, words):
    rng = random.Random(words)
    fillers, words = FILLERS[language].split(), words.split()
    return [" ".join(rng.sample(fillers, 8) + rng.sample(words, 2)) for _ in range(20)]


def test_several_languages_are_noticed_in_any_script():
    def several(others):
        bags = BagOfWords(texts_about(*SUBJECTS[0]) + others)
        return Languages(bags.counts, bags.words).several()

    german = texts_about(*SUBJECTS[2])
    assert several(german) and several([f"我的包裹还没有到，请退款 {n}" for n in range(6)])
    assert not several(german[:2]) and not several(texts_about(*SUBJECTS[1]))


def test_groups_that_mix_the_languages_do_not_follow_them():
    languages = np.tile([0, 1, 2], 8)
    assert follow_languages(languages * 2 + np.arange(24) // 12, languages)
    assert not follow_languages(np.arange(24) // 6, languages)


@pytest.mark.slow
def test_each_language_is_grouped_by_subject_and_the_run_names_the_encoder_that_joins_them():
    texts = [text for subject in SUBJECTS for text in texts_about(*subject)]
    dataset = make_dataset(texts, [None] * len(texts))
    grouping = Grouping.train(dataset, EmbeddedCorpus.of(dataset, None, 0), 4, 0, in_memory)
    groups = grouping.groups[dataset.text_of_row].reshape(4, 20)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == 4
    assert "several languages" in grouping.method() and "multilingual" in grouping.method()
    found = grouping.classifier.frame(["das ist noch eine Rechnung"])["predicted_label"]
    assert found[0] == grouping.predictions.classes[groups[3, 0]]
