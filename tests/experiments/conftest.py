import csv
import os
import random
import shutil

import pytest

TELLING = {"Good": ["great", "lovely", "superb"], "bad <b>": ["awful", "broken", "poor"]}


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """A table of 120 reviews, each with one word that tells its class, and an unlabelled one."""
    rng, filler = random.Random(0), ["the", "it", "was", "a", "thing", "very", "box", "came"]
    rows = [["Text", "Label"], ["no label here", ""]]
    for label in list(TELLING) * 60:
        words = [*rng.choices(filler, k=rng.randint(2, 9)), rng.choice(TELLING[label])]
        rows.append([" ".join(rng.sample(words, len(words))), label])
    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="session")
def small(reviews):
    """The flags of a classifier that learns the reviews in a moment."""
    sizes = "--embedding-size 8 --hidden-size 8 --epochs 2 --learning-rate 0.02"
    return ["--experiment", "text_classifier", "--data", str(reviews), *sizes.split()]


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright

        driver = sync_playwright().start()
    except ImportError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make test`'s Playwright")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    try:
        yield driver.chromium.launch(executable_path=program, args=flags)
    finally:
        driver.stop()
