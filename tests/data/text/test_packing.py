import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.data.text.packing import PackedBatches, in_order
from wordlab.research.errors import InputError
from wordlab.research.tasks.pretrained.pretraining import ClozeBatches, passages
from wordlab.research.tasks.pretrained.tokenizers import learn_wordpieces

LENGTHS = st.lists(st.integers(2, 300), min_size=1, max_size=40)


def numbered(lengths):
    return [np.full((length, 2), text + 1) for text, length in enumerate(lengths)]


def assert_each_once_and_whole(batches, lengths):
    found = []
    for batch in batches:
        for row, slot in np.argwhere(batch.texts >= 0):
            text, own = batch.texts[row, slot], batch.owners[row] == slot
            assert own.argmax() == batch.starts[row, slot]
            assert batch.tokens[row, own].tolist() == [text + 1] * lengths[text]
            assert batch.positions[row, own].tolist() == list(range(lengths[text]))
            found.append(text)
    assert sorted(found) == list(range(len(lengths)))


@given(LENGTHS, st.integers(1, 9), st.integers(1, 3))
def test_a_pass_holds_every_text_once_in_one_shape(lengths, size, parts):
    assert_each_once_and_whole(in_order(numbered(lengths)), lengths)
    batches = PackedBatches(numbered(lengths), size, 0, parts)
    second = [batches.at(3, len(batches) + step) for step in range(len(batches))]
    assert_each_once_and_whole(second, lengths)
    ((height, _),) = {batch.tokens.shape for batch in second}
    assert height % parts == 0


def test_learned_pieces_are_the_same_every_time():
    texts = ["ab ac ad ae af bb bc bd 東京 Été"] * 2
    learned = [learn_wordpieces(texts, 28) for _ in range(4)]
    assert all(pieces.names == learned[0].names for pieces in learned)
    assert learned[0].joined(next(learned[0].cut(["ÉTÉ 東"])).tolist()) == "été 東"


def test_pretraining_hides_as_the_paper_does_and_knows_what_follows():
    words = [chr(0x4E00 + number) for number in range(2000)]
    pieces = learn_wordpieces(words, 10)
    order = {pieces.names.index(word): number for number, word in enumerate(words)}
    texts = list(pieces.cut(["".join(words[n : n + 100]) for n in range(0, 2000, 100)]))
    batch = ClozeBatches(texts, pieces, 400, 64).at(0, 0)

    picked, rows = batch.words >= 0, np.arange(400)[:, None]
    shown = batch.packed.tokens[rows, batch.places]
    assert picked.sum() / (400 * 61) == pytest.approx(0.15, abs=0.01)
    assert np.mean(shown[picked] == pieces.mask) == pytest.approx(0.8, abs=0.03)
    assert np.mean(shown[picked] == batch.words[picked]) == pytest.approx(0.1, abs=0.02)

    tokens = batch.packed.tokens.copy()
    tokens[rows, batch.places] = np.where(picked, batch.words, shown)
    second = batch.packed.segments.argmax(axis=1)
    gaps = [order[row[at]] - order[row[at - 2]] for row, at in zip(tokens, second, strict=True)]
    assert np.mean((np.array(gaps) != 1) == batch.apart[:, 0]) > 0.99
    assert batch.apart[:, 0].mean() == pytest.approx(0.5, abs=0.08)


def test_one_long_text_is_a_corpus_and_a_short_one_is_refused():
    train, held_out = passages([np.arange(1000)], 0)
    assert held_out and sorted(np.concatenate(train + held_out)) == list(range(1000))
    with pytest.raises(InputError, match="at least 200"):
        passages([np.arange(50)], 0)
