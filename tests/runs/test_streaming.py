"""--predict in chunks: files, folders of tables, workers and kills."""

import datetime
import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from decimal import Decimal
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wordlab
from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.data.io import cells, delimited, textfiles
from wordlab.research.errors import InputError
from wordlab.research.runs import streaming, workers
from wordlab.research.tasks.labelling.predictor import StoredClassifier

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests/fixtures/release-2"
RUN = RELEASE / "finished/classifier"
WORDS = " ".join(pd.read_csv(RELEASE / "reviews.csv")["text"]).replace(",", "").split()


def texts(count, seed=0):
    return list(map(" ".join, np.random.default_rng(seed).choice(WORDS, (count, 6))))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def csv_of(count, seed=0):
    return pd.DataFrame({"text": texts(count, seed)}).to_csv(index_label="id")


def outputs(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def predict(cli, monkeypatch):
    def run(source, output, *flags, rows=4, model=RUN):
        monkeypatch.setattr(cells, "CHUNK_ROWS", rows)
        return cli("--predict", model, "--input", source, "--output", output, *flags)

    return run


@pytest.fixture
def asked(monkeypatch):
    """The texts that the model was given in this process."""
    seen, added = [], StoredClassifier._added
    monkeypatch.setattr(
        StoredClassifier, "_added", lambda *given: seen.extend(given[2]) or added(*given)
    )
    return seen


RECORDS = [
    {"text": text, "n": n, "mixed": n, "big": 2**60 + 1, "blank": "", "deep": {"a": n}}
    for n, text in enumerate(texts(9))
]
RECORDS += [{"text": "", "n": 0.5, "mixed": "x", "big": 0.5, "blank": 3, "deep": {"b": "c"}}]
RECORDS += [{"late": [1], "text": "great"}]
FILES = {
    "a.csv": "Tickets\n\nid;text\n".encode("utf-16")
    + "".join(f'00{n};"{x}\n=é"\n;\n-a;\n' for n, x in enumerate(texts(5))).encode("utf-16")[2:],
    "a.jsonl.gz": "\n".join(map(json.dumps, RECORDS)),
    "a.txt": "\n\n".join(texts(5)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_no_output_or_warning_depends_on_the_size_of_a_chunk(predict, name):
    write(name, FILES[name])
    for kind in ("tsv", "jsonl", "json", "parquet"):
        read = pq.read_table if kind == "parquet" else Path.read_bytes
        results, output = [], Path(f"out.{kind}")
        for rows in (100, 4):
            ended = predict(name, output, rows=rows)
            assert ended.code == 0 and "empty text(s)" in ended.err
            results.append((sorted(ended.err.splitlines()), read(output)))
        assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classifier", "several", "groups"])
def test_a_row_is_answered_alike_in_any_company(name):
    model, rows = wordlab.load(RELEASE / "finished" / name), texts(300)
    rows[:20] = [f"{x.split()[0]} {x.split()[1]}ish" for x in rows[:20]]  # unknown words
    for method in (model.predict, model.predict_proba):
        alone = pd.concat([method([row]) for row in rows[:30]], ignore_index=True)
        assert alone.to_csv() == method(rows)[:30].to_csv()


def test_a_smoothed_vector_is_the_same_in_any_company():
    points, queries = np.random.default_rng(0).normal(size=(2, 500, 40)).astype("f")
    average = partial(Kernel(search="faiss").average, points, points)
    np.testing.assert_allclose(average(queries[:3]), average(queries)[:3], atol=1e-12, rtol=0)


def test_a_key_or_a_type_that_shows_late_holds_for_the_whole_column(predict):
    write("a.jsonl.gz", FILES["a.jsonl.gz"])
    predict("a.jsonl.gz", "out.parquet")
    first = (table := pq.read_table("out.parquet")).to_pylist()[0]
    assert [first[name] for name in ("mixed", "big", "blank", "deep", "late")] == [
        *("0", str(2**60 + 1), None, {"a": 0, "b": None}, None)
    ]
    assert table.schema.field("n").type == pa.float64()
    expected = wordlab.load(RUN).predict(record["text"] for record in RECORDS)
    pd.testing.assert_frame_equal(table.to_pandas()[list(expected)], expected, check_dtype=False)


def test_parquet_keeps_its_types(predict):
    columns = {
        "text": pa.array([None] * 5 + ["great"], pa.large_string()),
        "small": pa.array(range(6), pa.int8()),
        "price": pa.array([None] * 5 + [Decimal("1.10")], pa.decimal128(9, 2)),
        "time": pa.array(range(6), pa.timestamp("ns", "UTC")),
        "day": pa.array([datetime.date(2024, 1, 2)] * 6),
        "map": pa.array([[("a", 1)]] * 6, pa.map_(pa.string(), pa.int32())),
        "kind": pa.array(list("aabbcc")).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    assert predict("a.parquet", "out.parquet").code == 0
    given, written = pq.read_table("a.parquet"), pq.read_table("out.parquet")
    assert written.select(range(6)) == given.select(range(6))
    assert written["kind"].to_pylist() == list("aabbcc")


def test_a_late_fault_names_its_line_and_leaves_the_old_output(predict, monkeypatch):
    monkeypatch.setattr(delimited, "_LONGEST_SPAN", 100)
    write("out.csv", "old")
    for fault, message in [("1,a,b\n", "row 62"), ('1,"a\n' + "2,b\n" * 40, "line 62")]:
        write("a.csv", csv_of(60) + fault)
        ended = predict("a.csv", "out.csv", rows=25)
        assert ended.code == 2 and message in ended.err
        assert sorted(Path().iterdir()) == [Path("a.csv"), Path("out.csv")]
        assert Path("out.csv").read_text() == "old"
    assert "runs on" in ended.err


def test_rows_are_written_while_others_are_unread_and_beyond_the_limits(predict, monkeypatch):
    monkeypatch.setattr(textfiles, "MOST_ROWS", 5)
    monkeypatch.setattr(textfiles, "MOST_BYTES", 100_000)
    monkeypatch.setattr(cells, "CHUNK_SIZE", 50_000)
    write("a.csv", "text\n" + "".join(f"{n} {'great ' * 2000}\n" for n in range(20)))
    sizes, added = [], StoredClassifier._added

    def watched(*given):
        sizes.append((len(given[2]), sum(x.stat().st_size for x in Path().glob("*/.partial-"))))
        return added(*given)

    monkeypatch.setattr(StoredClassifier, "_added", watched)
    assert predict("a.csv", "out.csv", rows=100).code == 0
    assert max(sizes)[0] == 5 and sizes[-1][1] > 150_000


@pytest.mark.slow
def test_an_encoders_vectors_are_not_cached(predict, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    write("a.txt", "\n".join(f"{x} {'very ' * 99}" for x in texts(420)))
    ended = predict("a.txt", "out.csv", rows=210, model=RELEASE / "finished/classifier_encoder")
    assert "420 of 420 texts were cut" in ended.err and not list(Path("cache").rglob("*.npz"))


def test_an_interrupted_file_goes_on_from_its_last_chunk(predict, asked, monkeypatch):
    write("a.csv", csv_of(14))
    predict("a.csv", "whole.csv")
    added = StoredClassifier._added

    def stopping(*given):
        if texts(14)[8] in given[2]:
            raise KeyboardInterrupt
        return added(*given)

    for flags, left in [((), 6), (("--reasons", "none"), 14)]:
        with monkeypatch.context() as patch:
            patch.setattr(StoredClassifier, "_added", stopping)
            assert predict("a.csv", "out.csv").code == 130 and not Path("out.csv").exists()
        asked.clear()
        assert predict("a.csv", "out.csv", *flags).code == 0 and len(asked) == left
        assert (Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()) == (not flags)
        Path("out.csv").unlink()


def test_a_folder_of_tables_becomes_a_folder_of_outputs(predict):
    for name in ("a.csv", "a.csv.gz", "day=1/b.csv.gz", "_temporary/c.csv"):
        write(f"in/{name}", csv_of(5))
    for name in ("_SUCCESS", ".a.csv.crc", "none.csv", "none.jsonl", "notes.md"):
        write(f"in/{name}", "")
    write("in/header.csv", "id,text\n")
    write("in/a.json", '{"text": "great"}\n')
    pq.write_table(pa.table({"text": pa.array([], pa.string())}), "in/a.snappy.parquet")
    predict("in/a.csv", "one.csv")
    for _ in range(2):
        ended = predict("in", "in/out/")
        assert ended.code == 0 and "notes.md" in ended.err and "_temporary" in ended.err
        assert "2 table(s) are empty files" in ended.err
        found = outputs("in/out")
        for name in ("a.csv", "a.csv.gz.csv", "day=1/b.csv"):
            assert found.pop(name) == Path("one.csv").read_bytes()
        assert found.pop("header.csv") == b"id,text,predicted_label,confidence,reason\r\n"
        assert json.loads(found.pop("a.json"))["text"] == "great"
        assert found.keys() == {"none.csv", "none.jsonl", "a.snappy.parquet"}
    assert pq.read_schema("in/out/a.snappy.parquet").field("confidence").type == pa.float64()


def test_only_parts_from_the_same_input_model_and_flags_are_skipped(predict, asked):
    def rows_done(*flags, **named):
        asked.clear()
        assert predict("in", "out/", *flags, **named).code == 0
        return len(asked)

    for count in (1, 2, 4):
        write(f"in/{count}.csv", csv_of(count))
    assert [rows_done(), rows_done(), rows_done(model=shutil.copytree(RUN, "copy"))] == [7, 0, 0]
    write("in/1.csv", csv_of(1, seed=1))
    Path("out/2.csv").unlink()
    assert rows_done() == 3
    assert predict("in", "out/", "--text-column", "slip").code == 2 and rows_done() == 0
    Path("copy/classifier.json").write_bytes((RUN / "classifier.json").read_bytes() + b" ")
    assert [rows_done(model="copy"), rows_done("--reasons", "none", model="copy")] == [7, 7]
    write("in/2.csv", "id,other\n1,2\n")
    assert "2.csv has no column" in predict("in", "out/").err
    assert outputs("out").keys() == {"1.csv", "4.csv"}
    Path("in/1.csv").unlink()
    write("in/2.csv", csv_of(2))
    assert "no table in --input" in predict("in", "out/").err and rows_done() == 0
    assert outputs("out").keys() == {"1.csv", "2.csv", "4.csv"}


def test_only_files_as_wordlab_wrote_them_are_replaced(predict, monkeypatch):
    for name in ("in/a.csv", "in/b.csv"):
        write(name, csv_of(2))
    with monkeypatch.context() as patch:  # a kill, just as an output has appeared
        patch.setattr(streaming, "note_output", Mock(side_effect=KeyboardInterrupt))
        assert predict("in", "out/").code == 130 and outputs("out").keys() == {"a.csv"}
    assert predict("in", "out/").code == 0
    for folder in "mine", "out":
        write(f"{folder}/b.csv", "precious")
        before, ended = outputs(folder), predict("in", f"{folder}/", "--reasons", "none")
        assert ended.code == 2 and "1 file(s) that wordlab did not write" in ended.err
        assert outputs(folder) == before


def test_good_parts_are_done_and_every_bad_one_is_told(predict, asked):
    bad = {
        "b.csv": ("id,other\n1,2\n", "no column"),
        "c.csv": ("text,confidence\ngreat,2\n", "already has a column"),
        "d.csv": ("id,text\n" + "1,\n" * 20 + csv_of(40)[8:] + "1,a,b\n", "row 62"),
        "e.parquet": ("PAR1", "Parquet"),
        "f.csv.zip": ("PK", "not a whole zip"),
        "g.json.gz": ("", "not a whole gzip"),
    }
    for name in ("a.csv", "z.csv"):
        write(f"in/{name}", csv_of(5))
    predict("in", "expected/")
    for name, (content, _) in bad.items():
        write(f"in/{name}", content)
    Path("in/g.json.gz").write_bytes(gzip.compress(b'{"text": "great"}')[:15])
    ended = predict("in", "out/")
    assert ended.code == 2 and "6 of 8 tables" in ended.err and "empty text" not in ended.err
    assert outputs("out") == outputs("expected")
    for name, (_, cause) in bad.items():
        assert any(name in line and cause in line for line in ended.err.splitlines()), name
        Path("in", name).unlink()
    write("in/d.csv", csv_of(3))
    asked.clear()
    assert predict("in", "out/").code == 0 and len(asked) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("in in/", "would overwrite"),
        ("in .", "would overwrite"),
        ("in/in/a.csv out/", "is a folder"),
        ("in out.csv", "ends in a slash"),
        ("documents out/", "holds no tables"),
        ("in out/ --workers 2 --scheduler tcp://127.0.0.1:1", "either --workers"),
        ("in out/ --workers 2", "wordlab[dask]"),
    ],
)
def test_slips(predict, monkeypatch, words, message):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for name in ("in/a.csv", "in/in/a.csv", "documents/a.txt"):
        write(name, csv_of(1))
    ended = predict(*words.split())
    assert ended.code == 2 and message in ended.err


def test_summaries_see_the_rows_as_they_were(predict, monkeypatch):
    seen = []
    monkeypatch.setattr(StoredClassifier, "_summarize", lambda *given: seen.extend(given[2]()))
    write("a.txt", "\n".join(lines := ["=great", "", *texts(4)]))
    predict("a.txt", "out.csv")
    assert [text for chunk in seen for text in chunk.texts] == lines
    added = pd.concat([chunk.added for chunk in seen], ignore_index=True)
    pd.testing.assert_frame_equal(added, wordlab.load(RUN).predict(lines), check_dtype=False)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture
def started():
    """Start Python with some arguments. It is killed after the test."""
    processes = []

    def start(*words):
        env = {**os.environ, "PYTHONPATH": str(ROOT)}
        processes.append(subprocess.Popen([sys.executable, *map(str, words)], env=env))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def parts(predict):
    """The outputs that a folder should give."""
    for number in range(16):
        write(f"in/{number}.csv", csv_of(600, number))
    predict("in", "expected/", rows=300)
    return outputs("expected")


@pytest.mark.slow
def test_a_killed_command_leaves_whole_parts_and_no_workers(predict, parts, started):
    flags = "--input", "in", "--output", "out/", "--workers", 2
    command = psutil.Process(started(ROOT / "launch.py", "--predict", RUN, *flags).pid)
    wait_for(lambda: any(path.stat().st_size for path in Path().glob("out/.done")))
    command.suspend()
    children = command.children(recursive=True)
    sockets = [x for process in (command, *children) for x in process.net_connections()]
    command.kill()
    assert len(children) >= 2 and {x.laddr.ip for x in sockets} == {"127.0.0.1"}

    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(ended, children)))
    assert outputs("out").items() <= parts.items()
    assert "already done" in predict("in", "out/", rows=300).err and outputs("out") == parts
    assert [path.name for path in Path("out").glob(".*")] == [".done"]


@pytest.mark.slow
def test_a_cluster_gives_the_same_rows_though_a_worker_is_killed(
    predict, parts, started, asked, monkeypatch
):
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    file = Path("scheduler.json")
    started(
        "-m", "distributed.cli.dask_scheduler", "--port", 0, "--scheduler-file", file, *loopback
    )
    address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_JOIN_SECONDS", 0.1)
        ended = predict("in", "out/", "--scheduler", address)
    assert ended.code == 2 and "has no workers" in ended.err

    monkeypatch.setattr(workers, "_JOIN_SECONDS", 240)
    words = "-m", "distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", 2, *loopback
    doomed, answer, calls = started(*words), workers.DaskWorkers._answer, []

    def killing(self, future):
        calls.append(future.key)
        if len(calls) == 3:
            doomed.kill()
            started(*words)
        return answer(self, future)

    monkeypatch.setattr(workers.DaskWorkers, "_answer", killing)
    asked.clear()
    assert predict("in", "out/", "--scheduler", address, rows=300).code == 0
    assert outputs("out") == parts and len(calls) == 32 and not asked

    for folder, version, problem in [(RUN, "0.0", "has wordlab"), (Path("no"), None, "No such")]:
        model = workers.RemoteModel(list, folder, "", "", None, version or wordlab.__version__)
        with pytest.raises(InputError, match=problem), workers.dask_workers(model, None, address):
            pass


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer(predict, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    write("a.csv", csv_of(1))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ended = predict("a.csv", "b.csv", "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
    assert ended.code == 2 and "No Dask scheduler answers" in ended.err
