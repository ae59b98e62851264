import random
from pathlib import Path

import numpy as np
import pytest

from wordlab.research.algorithms.vectors import unit
from wordlab.research.errors import InputError
from wordlab.research.tasks.labelling.features.bag_of_words import BagOfWords
from wordlab.research.tasks.labelling.features.graph import KnnGraph
from wordlab.research.tasks.labelling.groups.phrases import Phrases, draft_keyword_file
from wordlab.research.tasks.labelling.groups.topics import find_groups, typical_texts
from wordlab.research.tasks.labelling.keywords.files import read_keywords


def blobs(sizes):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(truth), 20))
    return truth, unit(np.eye(20)[truth] + noise).astype(np.float32)


@pytest.mark.parametrize("sizes", [[90, 40], [80, 70, 60, 50, 40, 30, 25]])
def test_the_number_of_groups_is_found_and_they_are_numbered_by_size(sizes):
    truth, vectors = blobs(sizes)
    assert find_groups(KnnGraph.of(vectors)).tolist() == truth.tolist()


def test_a_given_number_is_kept_and_a_text_without_a_vector_has_no_group():
    _, vectors = blobs([50, 40, 30])
    vectors[0] = 0
    groups = find_groups(KnnGraph.of(vectors), 5)
    assert groups[0] == -1 and set(groups[1:]) == set(range(5))
    with pytest.raises(InputError, match="there are 0"):
        find_groups(KnnGraph.of(0 * vectors))


def test_typical_texts_are_central_but_not_copies_of_each_other():
    _, vectors = blobs([60, 3])
    vectors[:5] = unit(vectors[:60].mean(axis=0, keepdims=True))
    chosen = typical_texts(vectors, 4)
    assert chosen[0] == 0 and all(5 <= text < 60 for text in chosen[1:])


def phrases_of(*kinds):
    rng, fillers = random.Random(0), [a + b for a in "bcdfg" for b in "aeiou"]
    rows = [kind.format(*rng.sample(fillers, 2)) for kind in kinds for _ in range(20)]
    bags = BagOfWords(rows)
    return Phrases(bags, bags.first_row // 20), bags


def test_names_come_from_distinctive_phrases_in_any_script():
    phrases, _ = phrases_of("the credit card {} the {}", "the {} пароль the {}", "the {} 配送 {}")
    first = [name.split(" / ")[0] for name in phrases.names()]
    assert first == ["credit card", "пароль", "配送"]


def test_groups_that_no_phrase_sets_apart_still_give_a_valid_file():
    phrases, bags = phrases_of("refund {} {}", "{} {}", "{} {}")
    lists = {'a "b": #c': phrases.keywords(0), "unmatched": ["zzz"], "empty": []}
    Path("draft.yaml").write_text(draft_keyword_file(lists, dict.fromkeys(lists, 20), bags))
    assert read_keywords(Path("draft.yaml")).lists() == {'a "b": #c': ["refund"], "other": []}
    assert len(set(phrases.names())) == 3
