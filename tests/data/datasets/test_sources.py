import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from wordlab.research.data.datasets.builtin import TOPICS
from wordlab.research.data.datasets.documents import Document
from wordlab.research.data.datasets.labels import unify_labels
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.io.downloads import Remote, fetch
from wordlab.research.errors import InputError


def lay_out(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def test_a_folder_for_each_class():
    lay_out({"d/spam/1.txt": b"buy", "d/ham/x/2.txt": b"hi", "d/3.txt": b"?", "d/.DS_Store": b"\0"})
    assert list(TextSource("d").documents()) == [
        Document("?"),
        Document("hi", "ham"),
        Document("buy", "spam"),
    ]
    assert TextSource("d").table().rows[1] == ["ham/x/2.txt", "hi", "ham"]


def test_train_and_test_folders_are_splits_and_not_classes():
    lay_out({"d/Train/a/1.txt": b"one", "d/test/a/2.txt": b"two"})
    assert set(TextSource("d").documents()) == {("one", "a", "train"), ("two", "a", "test")}


def test_a_table_in_a_folder_is_not_taken_for_a_document():
    lay_out({"d/a/all.csv": b"text,label\n"})
    with pytest.raises(InputError, match="is a table"):
        list(TextSource("d").documents())


def test_the_built_in_text_loads():
    documents = list(TextSource("wikipedia_topics").documents())
    assert {document.label for document in documents} == set(TOPICS)
    assert len(documents) > 500


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(name, content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(name, content)
    return packed.getvalue()


POST = b"From: me\nSubject: Orbit\nOrganization: NASA\n\nUp.\n"
REVIEWS = {"aclImdb/README": b"", "aclImdb/test/neg/1_1.txt": b"a<br />b"}
BENCHMARKS = {
    "trec": (
        {"TREC.train": b"LOC:city Where\xf0 ?\n", "TREC.test": b"HUM:ind Who ?\n"},
        [("Whereð ?", "LOC", "train"), ("Who ?", "HUM", "test")],
    ),
    "sst2": (
        {"stsa.binary.train": b"1 a\n", "stsa.binary.dev": b"0 b\n", "stsa.binary.test": b""},
        [("a", "positive", "train"), ("b", "negative", "validation")],
    ),
    "mr": (
        {"rt-polarity.neg": b"so\x85 so \n", "rt-polarity.pos": b"fun\n"},
        [("so… so", "negative", "train"), ("fun", "positive", "train")],
    ),
    "ag_news": ({"test.csv": b'"2","Won","a\\b"\n'}, [("Won\na b", "Sports", "train")]),
    "bbc": (
        {"bbc-fulltext.zip": zipped("bbc-fulltext/bbc/sport/199.txt", b"\xa35")},
        [("£5", "sport", "train")],
    ),
    "20newsgroups": (
        {"20news-bydate.tar.gz": tarred({"20news-bydate-test/sci.space/1": POST})},
        [("Orbit\nUp.\n", "sci.space", "test")],
    ),
    "imdb": (
        {"aclImdb-repacked.tar.gz": tarred({**REVIEWS, "aclImdb/train/unsup/2_0.txt": b"c"})},
        [("a\nb", "negative", "test"), ("c", "", "train")],
    ),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmarks_are_read_from_the_data_folder(name, monkeypatch):
    files, wanted = BENCHMARKS[name]
    lay_out({f"data/{name}/{file}": content for file, content in files.items()})
    monkeypatch.setenv("WORDLAB_DATA", "data")
    monkeypatch.setattr("pooch.retrieve", lambda *_: pytest.fail("tried to download"))
    assert list(TextSource(name).documents()) == wanted


BODY = b"the whole file"


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        body = {"/page": b"<html>Sign in</html>", "/half": BODY[:5]}.get(self.path, BODY)
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", len(BODY if self.path == "/half" else body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address, sha256 = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(BODY).hexdigest()
        yield lambda path: Remote("set/file.txt", address + path, sha256)
        server.shutdown()


def test_a_download_is_kept_and_reused(remote):
    assert fetch(remote("/whole"), Path("data")).read_bytes() == BODY
    assert fetch(remote("/missing"), Path("data")).read_bytes() == BODY


@pytest.mark.parametrize("path", ["/missing", "/page", "/half"])
def test_a_bad_download_caches_nothing(remote, path):
    with pytest.raises(InputError, match="Put that file at data/set/file.txt"):
        fetch(remote(path), Path("data"))
    assert not [file for file in Path("data").rglob("*") if file.is_file()]


def test_a_prepared_tfds_dataset():
    import tensorflow_datasets as tfds

    class TinyMail(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        code_path = Path(__file__)

        def _info(self):
            label = tfds.features.ClassLabel(names=["ham", "spam"])
            features = tfds.features.FeaturesDict({"body": tfds.features.Text(), "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            rows = {"train": [("café", 0), ("buy", 1)], "test": [("hidden", -1)]}
            return {split: self._generate_examples(rows[split]) for split in rows}

        def _generate_examples(self, rows):
            return ((body, {"body": body, "label": label}) for body, label in rows)

    builder = TinyMail(data_dir=str(Path("data").resolve()), file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )

    source = TextSource("tfds:tiny_mail", text_column="Body", data_dir="data")
    wanted = {("café", "ham", "train"), ("buy", "spam", "train"), ("hidden", "", "test")}
    assert set(source.documents(labelled=True)) == wanted
    with pytest.raises(InputError, match="no column 'text'.*'body'"):
        list(TextSource("tfds:tiny_mail", data_dir="data").documents())


def test_past_the_limits_a_file_is_refused_unless_it_is_streamed(monkeypatch):
    with Path("huge.csv").open("wb") as file:
        file.truncate(5 << 30)
    for read in (TextSource("huge.csv").documents, TextSource("huge.csv").table):
        with pytest.raises(InputError, match="5.0 GiB, and the limit"):
            read()

    Path("a.txt").write_text("one\ntwo\nthree\n")
    monkeypatch.setattr("wordlab.research.data.io.textfiles.MOST_ROWS", 2)
    assert len(list(TextSource("a.txt").streamed())) == 3
    with pytest.raises(InputError, match="limit of 2 rows"):
        list(TextSource("a.txt").documents())


@pytest.mark.parametrize(
    "names", [("training", "testing"), ("Train Set", "test_data"), ("news-train", "news-test")]
)
def test_splits_are_known_by_their_other_names(names):
    lay_out({f"d/{names[0]}/a/1.txt": b"one", f"d/{names[1]}/a/2.txt": b"two"})
    assert set(TextSource("d").documents()) == {("one", "a", "train"), ("two", "a", "test")}


def test_folders_that_could_be_splits_or_classes_are_pointed_out(caplog):
    lay_out({"d/training/1.txt": b"one", "d/development/2.txt": b"two"})
    assert {d.label for d in TextSource("d").documents()} == {"training", "development"}
    assert "read as classes" in caplog.text
    lay_out({f"e/{top}/a/1.txt": b"one" for top in ("train", "test", "extra")})
    with pytest.raises(InputError, match="but 'extra' does not"):
        list(TextSource("e").documents())


@pytest.mark.parametrize("name", ["fasttext.txt", "tabs_with_labels.txt", "split_folders"])
def test_labels_are_read_as_labels(name, cases):
    documents = list(TextSource(str(cases / "files" / name)).documents(labelled=True))
    assert {document.label for document in documents} == {"billing", "login"}
    assert not any("billing" in d.text or "label" in d.text for d in documents)


@pytest.mark.parametrize(
    "line", ["{1}\t{0}", "{0}\t{1}", "__label__{1} {0}", "{0} __label__{1}", "__label__{1}\t{0}"]
)
def test_lines_with_labels_and_no_header(line):
    wanted = [Document(f'"Text" {number}, more', "ab"[number % 2]) for number in range(6)]
    Path("a.txt").write_text("".join(line.format(*document) + "\n" for document in wanted))
    assert list(TextSource("a.txt").documents(labelled=True)) == wanted


def test_a_tabbed_line_may_quote_its_cells_or_hold_another_tab():
    Path("a.txt").write_text('a\tone\nb\ttwo\na\tthree\n"b"\t"say ""no"""\na\tx\ty\nb\tz\na\tw\n')
    assert TextSource("a.txt").table().rows[3:5] == [['say "no"', "b"], ["x\ty", "a"]]


def test_prose_stays_prose(caplog):
    lines = ["Text, as we know it", "label; or not", "\tindented", "about __label__x"]
    Path("a.txt").write_text("\n".join(lines))
    assert [document.text for document in TextSource("a.txt").documents()] == lines
    assert not caplog.text
    with pytest.raises(InputError, match="gives no labels"):
        TextSource("a.txt").documents(labelled=True)


def test_a_label_that_stands_for_a_missing_value_is_pointed_out(cases, caplog):
    documents = TextSource(str(cases / "files/r_missing_labels.csv")).documents()
    assert "NA" in unify_labels([document.label for document in documents])
    assert "The label 'NA'" in caplog.text and "billing" not in caplog.text
