import jax
import numpy as np
import pytest

from wordlab.research.data.text.spans import Entity, entities
from wordlab.research.tasks.tagging.corpus import Sentence
from wordlab.research.tasks.tagging.report import errors
from wordlab.research.tasks.tagging.schemes import TagSet, detect_scheme, read_tags, write_tags
from wordlab.research.tasks.tagging.scores import f1_fraction, score, scores_by_type
from wordlab.research.tasks.tagging.training import best_f1

FOUND = [(0, 3, "A"), (3, 4, "A"), (5, 6, "B")]
WRITTEN = {
    "IOB2": "B-A I-A I-A B-A O B-B",
    "IOB1": "I-A I-A I-A B-A O I-B",
    "BIOES": "B-A I-A E-A S-A O S-B",
    "BILOU": "B-A I-A L-A U-A O U-B",
    "BMES": "B-A M-A E-A S-A O S-B",
    "IOE": "I-A I-A E-A E-A O E-B",
}


@pytest.mark.parametrize(
    "scheme, tags, found",
    [
        *((scheme, tags, FOUND) for scheme, tags in WRITTEN.items()),
        ("IOB2", "B I O", [(0, 2, "_")]),
        ("IO", "PER PER O", [(0, 2, "PER")]),
        ("words", "NOUN NOUN S", [(0, 1, "NOUN"), (1, 2, "NOUN"), (2, 3, "S")]),
    ],
)
def test_schemes_are_detected_read_and_written(scheme, tags, found):
    tags = tags.split()
    assert detect_scheme([tags]) == scheme
    assert read_tags(tags, scheme) == found
    assert write_tags(found, len(tags), scheme) == tags
    tag_set = TagSet(scheme, tuple({label for *_, label in found}))
    ids = tag_set.encode(found, len(tags))
    assert tag_set.decode(ids) == found and tag_set.allowed()[ids[:-1], ids[1:]].all()


def test_an_inside_tag_follows_only_its_own_type():
    assert TagSet("IOB2", ("A", "B")).allowed()[:, 2].tolist() == [0, 1, 1, 0, 0]


def test_scores_agree_with_seqeval_on_the_host_and_in_the_loop():
    metrics = pytest.importorskip("seqeval.metrics")
    rng, tag_set = np.random.default_rng(0), TagSet("IOB2", ("A", "B"))
    mask = np.arange(8) < rng.integers(1, 9, (200, 1))
    drawn = rng.choice(tag_set.names, mask.shape)
    changed = np.where(rng.random(mask.shape) < 0.3, rng.choice(tag_set.names, mask.shape), drawn)
    tags = [
        [row[real].tolist() for row, real in zip(x, mask, strict=True)] for x in (drawn, changed)
    ]
    true, predicted = (list(map(entities, part)) for part in tags)

    wanted = metrics.classification_report(*tags, output_dict=True)
    found = scores_by_type(true, predicted) | {"micro avg": score(true, predicted)}
    for name in ("A", "B", "micro avg"):
        ours = [found[name].precision, found[name].recall, found[name].f1, found[name].true]
        assert ours == pytest.approx(list(wanted[name].values()))

    ids = [np.array([tag_set.encode(one, 8) for one in part]) for part in (true, predicted)]
    ids[1][~mask] = 2
    above, below = jax.jit(f1_fraction, static_argnums=0)(tag_set, *ids, mask)
    assert int(above) / int(below) == pytest.approx(wanted["micro avg"]["f1-score"])


def test_errors_have_their_kind():
    true = [Entity(*e) for e in [(0, 1, "A"), (1, 2, "A"), (2, 5, "A"), (6, 7, "A")]]
    predicted = [Entity(*e) for e in [(1, 2, "B"), (2, 3, "A"), (4, 5, "A"), (5, 6, "A"), true[3]]]
    kinds = [error.kind for error in errors(Sentence(list("abcdefg"), true), predicted)]
    assert kinds == ["Missed", "Wrong type", "Wrong ends", "Not an entity"]


@pytest.mark.parametrize("entities, kept", [(100, 10), (10_000, 4)])
def test_early_weights_are_kept_only_if_they_win_by_more_than_chance(entities, kept):
    records = [{"step": 4, "validation_f1": 0.56}, {"step": 10, "validation_f1": 0.54}]
    assert max(records, key=best_f1(10, entities).score)["step"] == kept
