import gzip
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wordlab.research.data.text.subwords import END, Subwords, learn_subwords
from wordlab.research.errors import InputError
from wordlab.research.tasks.translation.corpus import Pair, ParallelSource, split_pairs

GERMAN = ["Ein Hund läuft.", 'Zwei Männer, "Tom" und Jo, essen 12 Äpfel!']
ENGLISH = ["A dog runs.", 'Two men, "Tom" and Jo, eat 12 apples!']
PAIRS = list(map(Pair, GERMAN, ENGLISH))


def write(name, lines, end="\n"):
    content = end.join(lines).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def test_every_layout_gives_the_same_pairs():
    Path("all").mkdir()
    write("all/news.de", GERMAN, "\r\n")
    write("all/news.en.gz", [*ENGLISH, "", ""])
    write("pairs.tsv", ["EN\tDE", *map("\t".join, zip(ENGLISH, GERMAN, strict=True))])
    languages = {"source_lang": "de", "target_lang": "en"}
    for source in (
        ParallelSource("all/news.de", "all/news.en.gz"),
        ParallelSource("all/news", **languages),
        ParallelSource("all", **languages),
        ParallelSource("pairs.tsv", source_column="de", target_column="en"),
    ):
        assert list(source.pairs()) == PAIRS


def test_the_names_in_a_folder_give_the_splits():
    for name in ("train", "dev2010", "Test"):
        write(f"{name}.de", [name])
        write(f"{name}.en", [name])
    found = ParallelSource(".", source_lang="de", target_lang="en").pairs()
    wanted = {"train": "train", "dev2010": "validation", "Test": "test"}
    assert {pair.source: pair.split for pair in found} == wanted


def test_files_of_unequal_length_are_refused_with_both_counts():
    write("a.de", [*GERMAN, "Noch einer."])
    write("a.en", ENGLISH)
    with pytest.raises(InputError, match="a.de has 3 lines, but a.en has 2"):
        ParallelSource("a.de", "a.en").pairs()


def test_only_a_line_end_ends_a_line():
    write("a.de", ["eins\u2028zwei\x0cdrei\x85", "vier"])
    write("a.en", ENGLISH)
    assert [pair.target for pair in ParallelSource("a.de", "a.en").pairs()] == ENGLISH


def test_drawn_splits_share_no_source_and_empty_pairs_are_counted(caplog):
    pairs = [Pair(f"source {n // 3}", f"target {n}") for n in range(150)]
    data = split_pairs([*pairs, Pair(" ", "lost"), Pair("lost", "")], held_out=4, seed=0)
    parts = [{pair.source for pair in part} for part in (data.train, data.validation, data.test)]
    assert list(map(len, parts)) == [42, 4, 4] and len(set.union(*parts)) == 50
    assert sorted(data.train + data.validation + data.test) == sorted(pairs)
    assert "2 of 152 pairs have an empty side" in caplog.text


@pytest.fixture(scope="module")
def subwords():
    return Subwords.restore(learn_subwords(GERMAN * 2, ENGLISH * 2, 90))


@given(st.text("".join(GERMAN + ENGLISH)))
def test_subwords_give_back_the_text_with_its_case_and_punctuation(subwords, text):
    (ids,) = subwords.encode([text])
    assert subwords.decode(ids) == " ".join(text.split()) and ids[-1] == END


def test_only_the_targets_subwords_can_be_written(subwords):
    assert max(ids.max() for ids in subwords.encode(ENGLISH)) < subwords.outputs
    assert subwords.encode(["Ä"])[0].max() >= subwords.outputs
    assert subwords.unk_id in subwords.encode_targets(["Ä"])[0]
    assert subwords.unk_id in subwords.encode(["東 \ud800"])[0]


def test_a_long_text_is_cut_after_its_sentences_and_loses_nothing(subwords):
    one, three = subwords.encode([GERMAN[0], " ".join([GERMAN[0]] * 3)])
    assert list(map(subwords.decode, subwords.parts(three, len(one) + 1))) == [GERMAN[0]] * 3
    short = subwords.parts(three, 2)
    assert max(map(len, short)) == 3
    assert [token for part in short for token in part[:-1]] == list(three[:-1])


def test_a_prepared_tfds_dataset_of_translations():
    import tensorflow_datasets as tfds

    class TinyPairs(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        code_path = Path(__file__)

        def _info(self):
            features = tfds.features.Translation(languages=("de", "en"))
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            rows = {"train": ("Tür", "door"), "validation": ("Haus", "house")}
            return {split: self._generate_examples(*rows[split]) for split in rows}

        def _generate_examples(self, de, en):
            yield de, {"de": de, "en": en}

    builder = TinyPairs(data_dir=str(Path("data").resolve()), file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    source = ParallelSource(
        "tfds:tiny_pairs", source_column="en", target_column="de", data_dir="data"
    )
    assert set(source.pairs()) == {("door", "Tür", "train"), ("house", "Haus", "validation")}
