import io
import itertools
import random
import shutil
import subprocess
import threading
from contextlib import redirect_stderr
from types import SimpleNamespace

import pandas as pd
import pytest

from wordlab.experiments import classifier
from wordlab.experiments.review import retraining, worker

WORDS = {
    "billing": "invoice refund charge payment receipt price discount overdue",
    "login": "password username locked reset signin token account forgot",
    "shipping": "parcel courier tracking delivery warehouse address late box",
}
AWKWARD = {
    '<img src=x onerror="document.title=1"><b>invoice</b> refund & charge': "billing",
    "שלום, לא קיבלתי את החבילה parcel courier": "shipping",
    '=HYPERLINK("x") password reset, "locked"\nsecond; line': "login",
    "parcel tracking delivery late " * 500 + "the end": "shipping",
}


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """A table without a `label` column, with an empty row and a copy, and each row's true class."""
    rng, rows = random.Random(0), list(AWKWARD.items())
    for name in itertools.islice(itertools.cycle(WORDS), 180):
        words = [*rng.sample(WORDS[name].split(), 4), *rng.sample(["my", "the", "is", "help"], 2)]
        rows.append((" ".join(rng.sample(words, len(words))), name))
    rows += [("", ""), (rows[9][0].upper(), rows[9][1])]
    path = tmp_path_factory.mktemp("tickets") / "tickets.csv"
    codes = [f"{number:04}" for number in range(len(rows))]
    pd.DataFrame({"code": codes, "text": [text for text, _ in rows]}).to_csv(path, index=False)
    return path, [name for _, name in rows]


@pytest.fixture(scope="session")
def grouped(tickets):
    out = tickets[0].with_name("run")
    classifier.run(classifier.Config(data=tickets[0], review_size=24, random_share=0.5, out=out))
    return out


@pytest.fixture
def run(grouped, tmp_path):
    return shutil.copytree(grouped, tmp_path / "my run")


class Process:
    """What `Retraining` uses of a process. It calls `train` once it is let `go`."""

    def __init__(self, command, train):
        start = command.index(worker.__name__) + 2
        self.run, self.answers, *self.flags = command[start:]
        self.train, self.go, self.code = train, threading.Event(), None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    @property
    def stderr(self):
        self.go.wait()
        self.code, said = 0, io.StringIO()
        try:
            with redirect_stderr(said):
                self.train(self.run, self.answers, self.flags)
        except SystemExit as stop:
            self.code = 1
            said.write(f"{stop.code}\n" * isinstance(stop.code, str))
        except Exception as error:  # or the test would wait for good
            self.code = 1
            said.write(f"error: {error!r}\n")
        return said.getvalue().splitlines()

    def wait(self):
        return self.code


@pytest.fixture
def in_process(monkeypatch):
    """Retraining without a new process, whose start would take longer than the training.

    Give it any function in place of the worker's. It gives the list of the started processes.
    """

    def use(train=worker.retrain, at_once=True):
        def start(command, **_):
            started.append(process := Process(command, train))
            if at_once:
                process.go.set()
            return process

        started = []
        patched = SimpleNamespace(**vars(subprocess) | {"Popen": start})
        monkeypatch.setattr(retraining, "subprocess", patched)
        return started

    return use
