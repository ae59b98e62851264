"""docs/models.md shows every public name, in examples that run."""

import re
from pathlib import Path

import jax

from wordlab import models

PAGE = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
EXAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))


def test_the_examples_run_and_give_their_shapes():
    """They are traced whole, since running each operation alone would compile hundreds."""
    jax.eval_shape(lambda: exec(EXAMPLES, {"__name__": __name__}))


def test_every_public_name_is_described_and_used():
    prose = re.sub(r"```.*?```", "", PAGE, flags=re.S)
    for name in models.__all__:
        assert re.search(rf"`{name}\b", prose) and re.search(rf"models\.{name}\b", EXAMPLES), name
