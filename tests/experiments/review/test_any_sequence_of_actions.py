"""After any sequence of the page's actions, the server agrees with a plain model of them.

A retraining reads its inputs as a real one does, and then guesses in place of learning.
The variable EXAMPLES sets how many sequences are tried.
"""

import csv
import io
import os
import random
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from wordlab.experiments.classifier import Config
from wordlab.experiments.harness.folder import RunFolder, read_json
from wordlab.experiments.review.server import create_app, opened
from wordlab.research.data.io.outputs import with_columns, write_table
from wordlab.research.files import write_json
from wordlab.research.tasks.labelling.features.hashes import text_id
from wordlab.research.tasks.labelling.model.classifier import Predictions
from wordlab.research.tasks.labelling.pipeline import dataset_of
from wordlab.research.tasks.labelling.review.selection import ReviewBatch
from wordlab.research.tasks.labelling.review.worklist import read_worklist, write_worklist

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("EXAMPLES", 4))
NAMES = st.sampled_from(
    ["a", "A", "b", "two words", " Two  Words", "=sum", "a|b", "[x]", "World", "WORLD", "rare"]
)
NUMBERS = st.integers(0, 999)


def guessing_run(config, like):
    """Write what the page reads of a run. Other figures in its summary are those of `like`."""
    dataset, out = dataset_of(config), Path(config.out)
    labels, size, rng = dataset.labels, len(dataset.texts), np.random.default_rng(len(out.name))
    RunFolder(out).write_config(config, dataset.fingerprint, [], {})
    write_json(out / "result.json", {"status": "finished"})
    write_json(out / "classifier.json", {"threshold": 0})
    figures = {"classes": labels.classes, "multi_label": labels.multi_label}
    write_json(out / "summary.json", read_json(like / "summary.json") | figures)
    guesses = np.eye(len(labels.classes), dtype=bool)[rng.integers(len(labels.classes), size=size)]
    chosen = np.where(labels.known[:, None], labels.targets, guesses)
    reasons = np.where(labels.known, "given label", "a guess").tolist()
    confidence, none = np.where(labels.known, 1, 0.75), np.zeros(size, bool)
    predictions = Predictions(labels.classes, guesses, chosen, confidence, reasons, none)
    added = dict(predictions.frame(dataset.text_of_row).items())
    write_table(out / "predictions.csv", with_columns(dataset.table, added))
    offered = np.random.default_rng(labels.known.sum()).permutation(np.flatnonzero(~labels.known))
    batch = ReviewBatch(offered[:16], np.arange(16)[: len(offered)] % 4 > 0)
    write_table(out / "review.csv", batch.table(dataset))
    turn, drawn = np.full(size, -1), labels.random.copy()
    turn[batch.texts], drawn[batch.texts] = np.arange(len(batch.texts)), batch.random
    classes = np.array(labels.classes, object)
    names = [classes[row].tolist() for row in chosen]
    columns = {
        "text": dataset.texts,
        "rows": [(np.flatnonzero(dataset.text_of_row == t) + 1).tolist() for t in range(size)],
        "given": [own if known else None for own, known in zip(names, labels.known, strict=True)],
        "predicted": names,
        "confidence": confidence.tolist(),
        "suggested": [classes[row].tolist() for row in guesses],
        "probabilities": [[0.75]] * size,
        "reasons": [[]] * size,
        "turn": turn.tolist(),
        "random": drawn.tolist(),
    }
    write_worklist(out, columns)
    return dataset


def key(name):
    return " ".join(name.lower().split())


def keys(names):
    return set(map(key, names))


def cell_keys(cell):
    return keys(cell.removeprefix("'").split(";")) - {""}


def table(content):
    return list(csv.DictReader(io.StringIO(content, newline="")))


class Model:
    """What the user means. A class is its name in lower case, and a text is its id."""

    def __init__(self, run):
        texts = read_worklist(run).to_pylist()
        self.given = {t["id"]: keys(t["given"]) for t in texts if t["given"] is not None}
        self.counted = {t["id"] for t in texts if t["random"]} & self.given.keys()
        self.answers, self.origins, self.spelling, self.drawn = {}, {}, {}, set()
        self.groups = {name: {key(name)} for name in read_json(run / "summary.json")["classes"]}
        self.in_training = {}
        self.learn(run, self.groups)

    def learn(self, run, meaning):
        """`meaning` has the class that each of the run's classes has become."""
        texts = read_worklist(run).to_pylist()
        self.learnt = set().union(*(meaning[n] for n in read_json(run / "summary.json")["classes"]))
        self.guesses = {t["id"]: set(meaning[t["suggested"][0]]) for t in texts}
        drawn = {t["id"] for t in texts if t["random"] and t["turn"] >= 0}
        self.drawn |= drawn - self.labels.keys()

    @property
    def labels(self):
        return self.given | self.answers

    @property
    def classes(self):
        return set().union(self.learnt, self.spelling, *self.labels.values())

    def answer(self, text, names):
        if text not in self.answers:
            drawn = "random" if text in self.drawn else "chosen"
            self.origins[text] = "given" if text in self.given else drawn
        self.answers[text] = keys(names)

    def rename(self, old, new):
        tables = self.given, self.answers, self.guesses, self.groups, self.in_training
        for names in (self.learnt, *(names for table in tables for names in table.values())):
            if old in names:
                names.remove(old)
                names.add(key(new))
        self.spelling.pop(old, None)
        self.spelling[key(new)] = new

    def sample(self, whole):
        """The texts that an estimate rests on, and whether that is an assumption."""
        drawn = {text for text in self.answers if self.origins[text] == "random"}
        if whole or len(drawn) < 10:
            return drawn | self.counted, bool(self.counted) and not whole
        return drawn, False


class Review(RuleBasedStateMachine):
    def __init__(self, run, like, in_process):
        super().__init__()
        skipped = shutil.ignore_patterns("checkpoints", "*.npz", "*.xlsx", "*.html")
        self.run = shutil.copytree(run, Path(mkdtemp(dir=".")).resolve() / "run", ignore=skipped)
        self.like, self.model, self.stack = like, Model(self.run), ExitStack()
        self.processes, self.training = in_process(self.train, at_once=False), None
        texts = read_worklist(self.run).to_pylist()
        self.text_of_row = {row: t["id"] for t in texts for row in t["rows"]}
        self.whole = len(self.model.given) == len(texts)
        self.touched, self.sheet = [], table((self.run / "review.csv").read_text("utf-8"))
        self.learnt_from_labels = False
        self.open()

    def open(self):
        self.client = create_app(self.stack.enter_context(opened(self.run)), "").test_client()
        self.ask("state")

    def teardown(self):
        if self.training:
            self.processes[-1].train = lambda *_: sys.exit("error: It was killed.")
            self.wait()
        self.stack.close()

    def ask(self, what, status=200, **body):
        if what in ("state", "text", "classes", "groups"):
            reply = self.client.get(f"/api/{what}", query_string=body)
        else:
            reply = self.client.post(f"/api/{what}", json=body)
        assert reply.status_code == status, reply.json
        self.state = reply.json.get("state") or self.state
        return reply.json.get("result")

    def pick(self, number):
        """A text that was answered before, the next one, or one of the first rows."""
        upcoming = [self.state["next"]["id"]] if self.state["next"] else []
        first = list(self.text_of_row.values())[:20]
        among = (self.touched, upcoming, first)[number % 3] or first
        return among[number // 3 % len(among)]

    def send(self, text, names, random=False):
        shown = self.ask("text", id=text)["labels"]
        self.ask("answer", id=text, labels=names, shown=shown, random=random, new=True)
        self.touched.append(text)
        if names is None:
            self.model.answers.pop(text, None)
        else:
            self.model.answer(text, names)

    def some_class(self, number):
        return self.state["classes"][number % len(self.state["classes"])]

    def spelt(self, typed, besides=None):
        known = {key(name): name for name in self.state["classes"] if name != besides}
        return known.get(key(typed), " ".join(typed.split()))

    @rule(number=NUMBERS, names=st.lists(NAMES, min_size=1, max_size=3), random=st.booleans())
    def answer(self, number, names, random):
        self.send(self.pick(number), names[1:] if self.state["multi_label"] else names[:1], random)

    @rule(count=st.sampled_from([2, 14]))
    def label_the_next(self, count):
        for number in range(count):
            if self.state["next"]:
                self.send(self.state["next"]["id"], [self.some_class(number)])

    @rule(number=NUMBERS)
    def confirm(self, number):
        if (shown := self.ask("text", id=(text := self.pick(number)))["labels"]) is not None:
            self.send(text, shown)

    @rule(number=NUMBERS, random=st.booleans())
    def take_back(self, number, random):
        self.send(self.pick(3 * number), None, random)

    @rule(number=NUMBERS, skipped=st.booleans())
    def skip(self, number, skipped):
        self.ask("skip", ids=[self.pick(number)], skipped=skipped)

    @rule(name=NAMES)
    def add_class(self, name):
        self.model.spelling[key(name)] = self.spelt(name)
        self.ask("add_class", name=name)

    @rule(number=NUMBERS)
    def delete_class(self, number):
        name, model = self.some_class(number), self.model
        used = key(name) in model.learnt.union(*model.labels.values())
        self.ask("delete_class", 409 if used else 200, name=name)
        if not used:
            del model.spelling[key(name)]

    def figures(self):
        counts = sorted((line["labelled"], line["predicted"]) for line in self.ask("classes"))
        return counts, [self.state[name] for name in ("labels", "estimate", "offered", "answered")]

    @rule(number=NUMBERS, typed=NAMES)
    def rename_or_merge(self, number, typed):
        old, before = self.some_class(number), self.figures()
        merges = key(typed) != key(old) and key(typed) in self.model.classes
        revives = any(key(typed) in names for names in self.model.given.values())
        self.model.rename(key(old), self.spelt(typed, besides=old))
        self.ask("rename", old=old, new=typed)
        assert merges or revives or self.figures() == before

    @precondition(lambda self: self.state["has_groups"])
    @rule(number=NUMBERS, typed=NAMES, ticks=st.integers(0, 3))
    def name_group(self, number, typed, ticks):
        groups, model = self.ask("groups")["groups"], self.model
        group = groups[number % len(groups)]
        (old,) = model.groups[group["name"]]
        assert key(group["class"]) == old
        ticked = [text["id"] for text in group["typical"][:ticks]]
        free = [text for text in ticked if model.labels.get(text, {old}) == {old}]
        if list(model.groups.values()).count({old}) > 1:  # it leaves the class that it shared
            model.groups[group["name"]], model.spelling[key(typed)] = (
                {key(typed)},
                self.spelt(typed),
            )
        else:
            model.rename(old, self.spelt(typed, besides=group["class"]))
        for text in free:
            model.answer(text, [typed])
        if not self.learnt_from_labels:
            model.learn(self.run, model.groups)
        self.ask("name_group", group=group["name"], name=typed, examples=ticked)

    @precondition(lambda self: self.sheet)
    @rule(line=NUMBERS, number=NUMBERS)
    def fill_in_the_sheet(self, line, number):
        cells, name = self.sheet[line % len(self.sheet)], self.some_class(number).upper()
        if cells["label"] != name:
            cells["label"] = name
            pd.DataFrame(self.sheet).to_csv(self.run / "review.csv", index=False)
            self.model.answer(self.text_of_row[int(cells["row"])], [name])

    def train(self, run, answers, flags):
        given = {"out": flags[3], "reviewed": flags[5:]}
        config = Config.restored(read_json(Path(flags[1]))["settings"], **given)
        if config.reviewed or self.model.given:
            self.dataset = guessing_run(config, self.like)
        else:
            shutil.copytree(run, config.out)

    @precondition(lambda self: not self.training and (self.model.answers or self.state["round"]))
    @rule(wait=st.booleans())
    def retrain(self, wait):
        model = self.model
        model.in_training = {name: {name} for name in model.classes}
        labels = {text: set(names) for text, names in model.labels.items()}
        self.training = labels, model.sample(self.whole), dict(model.spelling)
        self.ask("retrain")
        if wait:
            self.finish_retraining()

    def wait(self):
        self.processes[-1].go.set()
        while self.state["retraining"]["status"] == "running":
            time.sleep(0.02)
            self.ask("state")
        self.training = None

    @precondition(lambda self: self.training)
    @rule()
    def finish_retraining(self):
        (labels, sample, spelling), model = self.training, self.model
        self.wait()
        if labels and len(set().union(*labels.values())) < 2 - self.state["multi_label"]:
            assert self.state["retraining"]["status"] == "failed"
            return
        assert self.state["retraining"]["status"] == "finished", self.state["retraining"]
        self.learnt_from_labels = bool(labels)
        if not labels:
            model.learn(self.run, model.groups)
            return
        classes, _, targets, known, drawn = self.dataset.labels
        ids, names = np.array(list(map(text_id, self.dataset.texts))), np.array(classes, object)
        assert {ids[t]: keys(names[targets[t]]) for t in np.flatnonzero(known)} == labels
        assert (set(ids[drawn]), self.dataset.assumed_random) == sample
        assert all(spelling.get(key(name), name) == name for name in classes)
        meaning = {name: model.in_training[key(name)] for name in classes}
        model.learn(Path(self.processes[-1].flags[3]), meaning)

    @rule()
    def restart(self):
        self.teardown()
        self.open()

    @invariant()
    def the_classes_and_the_answers_agree(self):
        self.ask("state")
        model, path = self.model, Path(f"{self.run}-review", "answers.csv")
        assert sorted(map(key, self.state["classes"])) == sorted(model.classes)
        assert set(model.spelling.values()) <= set(self.state["classes"])
        assert self.state["labels"] == len(model.labels)
        lines = table(path.read_text("utf-8")) if path.exists() else []
        saved = {
            self.text_of_row[int(x["row"])]: (cell_keys(x["label"]), x["drawn"]) for x in lines
        }
        assert saved == {text: (x, model.origins[text]) for text, x in model.answers.items()}
        for text in self.touched[-1:]:
            card = self.ask("text", id=text)
            awaited = text in model.drawn and text not in model.labels
            assert card["random"] == awaited != bool(card["suggestions"])

    @invariant()
    def the_download_agrees(self):
        model, classes = self.model, {"", *self.state["classes"]}
        for row, cells in enumerate(table(self.client.get("/labelled.csv").text), 1):
            if text := self.text_of_row.get(row):
                label, reason = cells["predicted_label"], cells["reason"]
                assert label and set(label.removeprefix("'").split(";")) <= classes
                assert cell_keys(label) == model.answers.get(
                    text, model.given.get(text, model.guesses[text])
                )
                assert (reason == "reviewed") == (text in model.answers)
                assert (reason == "given label") == (text in model.given.keys() - model.answers)


def labelled_run(kind, like):
    cells = ["World", "b", "World;b" if kind == "several" else "World"]
    labels = ["rare", *random.Random(0).choices(cells, k=59)]
    labels[14:] = labels[14:] if kind == "wholly" else [""] * 46
    texts = [f"text number {number}" for number in range(60)]
    pd.DataFrame({"text": texts, "label": labels}).to_csv("data.csv", index=False)
    guessing_run(Config(data="data.csv", multi_label=kind == "several", out="run"), like)
    return Path("run")


@pytest.mark.parametrize("kind", ["groups", "partly", "wholly", "several"])
def test_the_server_agrees_with_a_plain_model(kind, grouped, in_process):
    run = grouped if kind == "groups" else labelled_run(kind, grouped)
    many = settings(max_examples=EXAMPLES, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Review(run, grouped, in_process), settings=many)


def test_a_corrected_label_comes_back_with_its_class_after_a_retraining(grouped, in_process):
    review = Review(labelled_run("several", grouped), grouped, in_process)
    for names in (["a|b"], None):
        review.send(review.text_of_row[1], names)
        review.the_classes_and_the_answers_agree()
        review.the_download_agrees()
        assert ("rare" in review.state["classes"]) == (not names or not review.state["round"])
        review.retrain(wait=True)
    review.teardown()
