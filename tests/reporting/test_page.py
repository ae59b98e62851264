from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from wordlab.research.reporting.classification import class_sections, mistakes_section
from wordlab.research.reporting.page import Code, Grid, Section, write_page
from wordlab.research.reporting.plots import curves, scatter_map

SCRIPT = "<script>alert(1)</script>"


def test_users_text_stays_text_in_a_page():
    blocks = [SCRIPT, Code(SCRIPT), Grid([SCRIPT], [[SCRIPT]], SCRIPT)]
    write_page(Path("page.html"), SCRIPT, SCRIPT, [Section(SCRIPT, blocks)])
    page = Path("page.html").read_text()
    assert "<script" not in page and page.count("&lt;script&gt;") == 9


def test_users_text_stays_text_in_a_plot():
    names = [SCRIPT, "$x^$", "_hidden", "東京"]
    for picture in (
        curves({name: {1: [0.5], 2: [0.2]} for name in names}, "loss\x00", "", log=True),
        scatter_map(np.arange(8.0).reshape(4, 2), names, ""),
    ):
        assert set(names) <= set(ElementTree.fromstring(picture.content).itertext())


def test_scores_by_class_and_mistakes_are_right():
    truth, scores = np.array([0, 0, 0, 1]), np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0, 1]])
    by_class, matrix = (s.blocks[0] for s in class_sections(["a", "b"], truth, scores.argmax(1)))
    assert by_class.rows == [("a", 1, 1 / 3, 0.5, 3), ("b", 1 / 3, 1, 0.5, 1)]
    assert matrix.rows == [["a", 1, 2], ["b", 0, 1]]
    (mistakes,) = mistakes_section(["a", "b"], list("wxyz"), truth, scores).blocks
    assert mistakes.rows == [("y", "a", "b", 0.8), ("x", "a", "b", 0.6)]
