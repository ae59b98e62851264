"""The page in Chromium, served from this process. No test depends on the speed of the machine."""

import json
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pytest
from werkzeug.serving import make_server

from wordlab.experiments import classifier
from wordlab.experiments.review.server import HOST, create_app, opened

WRONG = {20: "login", 31: "billing", 60: "shipping"}
"""Rows of the wholly labelled table, and the wrong label that each has."""

NETWORK = """
const send = fetch;
window.network = {};
window.fetch = async (address, options) => {
  if (address.startsWith(network.failing ?? "none")) throw new TypeError("Failed to fetch");
  if (address.startsWith(network.slow ?? "none")) await new Promise((go) => (network.go = go));
  return send(address, options);
};
"""
"""Lets a test hold up the page's requests, or make them fail."""


@pytest.fixture(scope="session")
def trained(tickets):
    """The tickets with 30 labels, of which 9 are random."""
    rows = pd.read_csv(tickets[0], keep_default_na=False).assign(label=tickets[1])[4:34]
    labels, out = tickets[0].with_name("thirty.csv"), tickets[0].with_name("trained")
    rows.assign(drawn=["random"] * 9 + ["chosen"] * 21).to_csv(labels, index=False)
    given = {"data": tickets[0], "reviewed": str(labels), "review_size": 12, "random_share": 0}
    classifier.run(classifier.Config(**given, folds=2, out=out))
    return out


@pytest.fixture(scope="session")
def wholly_labelled(tickets):
    rows = pd.read_csv(tickets[0], keep_default_na=False).assign(label=tickets[1])[:-2]
    for row, label in WRONG.items():
        assert rows.loc[row - 1, "label"] != label
        rows.loc[row - 1, "label"] = label
    rows.loc[4, "text"] += " at the Café Zoë, Straße 9"
    rows.to_csv(data := tickets[0].with_name("whole.csv"), index=False)
    classifier.run(classifier.Config(data=data, folds=3, out=data.with_name("whole")))
    return data.with_name("whole"), WRONG


class Tab:
    """A Playwright page, with what a user does there."""

    def __init__(self, page):
        self.page, self.keys = page, page.keyboard
        self.saved, self.problem = page.locator("#saved"), page.locator("#problem")
        self.card, self.dialog = page.locator("#label .card"), page.locator("dialog")

    def __call__(self, selector):
        return self.page.locator(selector)

    def go(self, screen):
        self.page.get_by_role("link", name=screen, exact=True).click()
        self(f"section[aria-label='{screen}']").wait_for()

    def ready(self):
        """Wait until the text in view takes an answer, and give its row."""
        card = self("body:not(.settling) .card:not([aria-busy=true]):visible")
        return int(card.get_attribute("data-row"))

    @contextmanager
    def in_no_time(self):
        """The page's timers stand still, so gestures come at once however slow the machine is."""
        self.page.evaluate(
            "() => { window.timer = setTimeout; window.due = [];"
            " window.setTimeout = (...call) => due.push(call) && -1 }"
        )
        yield
        self.page.evaluate(
            "() => { window.setTimeout = timer;"
            " for (const [call, wait] of due) if (wait < 500) setTimeout(call, wait) }"
        )

    @contextmanager
    def holding(self, request):
        """Such requests reach the server only at the end."""
        self.page.evaluate(f"network = {{ slow: 'api/{request}' }}")
        yield
        self.page.evaluate("network.go(), network = {}")

    @contextmanager
    def failing(self, requests):
        self.page.evaluate(f"network = {{ failing: 'api/{requests}' }}")
        yield
        self.page.evaluate("network = {}")


class Site:
    """A server for a copy of a run, and tabs on it."""

    def __init__(self, context):
        self.context, self.stack, self.run = context, ExitStack(), Path("run").resolve()
        self.port = self.starts = 0

    def serve(self, run, **summary):
        shutil.copytree(run, self.run)
        path = self.run / "summary.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | summary))
        self.start()

    def start(self):
        self.starts += 1
        app = create_app(self.stack.enter_context(opened(self.run)), f"token{self.starts}")
        server = make_server(HOST, self.port, app, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.stack.callback(server.server_close)
        self.stack.callback(server.shutdown)
        self.port = server.port

    def stop(self):
        self.stack.close()

    def tab(self, screen="label", stale=False):
        """A `stale` tab learns of other tabs' work only when it sends or opens something."""
        tab = Tab(self.context.new_page())
        if stale:
            tab.page.add_init_script(
                "Object.defineProperty(document, 'hidden', { value: true });"
                "addEventListener('focus', (event) => event.stopImmediatePropagation())"
            )
        tab.page.goto(f"http://{HOST}:{self.port}/?token=token{self.starts}#{screen}")
        tab("#tally b").wait_for()
        return tab

    def answers(self):
        path = Path(f"{self.run}-review/answers.csv")
        return dict(pd.read_csv(path)[["row", "label"]].to_numpy()) if path.exists() else {}


@pytest.fixture
def site(browser):
    context, errors = browser.new_context(), []
    context.set_default_timeout(60_000)
    context.add_init_script(NETWORK)
    context.on("weberror", lambda error: errors.append(error.error))
    yield (site := Site(context))
    context.close()
    site.stop()
    assert not errors


@pytest.fixture
def end_retraining(in_process, trained):
    """A retraining goes on until this is called, and its result is a copy of `trained`."""

    def copy(run, answers, flags):
        shutil.copytree(trained, flags[flags.index("--out") + 1])

    started = in_process(copy, at_once=False)
    return lambda: started[-1].go.set()
