import random

import pytest

from wordlab.research.tasks.labelling.inputs.dataset import make_dataset
from wordlab.research.tasks.labelling.inputs.sampling import without_sorted_sample
from wordlab.research.tasks.labelling.reports.caveats import caveats


def top_labelled(arrange):
    """Texts of four classes, in the order of `arrange`. The first 80 are labelled."""
    rng = random.Random(0)
    words = {c: ["".join(rng.choices("abcdefgh", k=5)) for _ in range(60)] for c in "abcd"}
    labels = arrange(rng.choices("abcd", k=200))
    texts = [" ".join(rng.sample(words[label], 6)) for label in labels]
    return without_sorted_sample(make_dataset(texts, [(x,) for x in labels[:80]] + [None] * 120))


@pytest.mark.parametrize("reverse", [False, True])
def test_the_top_of_a_sorted_table_is_no_sample(reverse, caplog):
    dataset = top_labelled(lambda labels: sorted(labels, reverse=reverse))
    assert dataset.sorted_block and not dataset.labels.random.any()
    assert "classes may be missing" in caplog.text


def test_a_sample_that_was_sorted_afterwards_counts_with_a_remark():
    dataset = top_labelled(lambda labels: sorted(labels[:80]) + labels[80:])
    assert dataset.labels.random.sum() == 80 and "sorted by class" in " ".join(caveats(dataset))


def test_the_top_of_a_shuffled_table_counts():
    dataset = top_labelled(list)
    assert dataset.labels.random.sum() == 80 and "sorted" not in " ".join(caveats(dataset))
