"""A report's parts on translations: scores, samples and pictures of attention."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from wordlab.research.reporting.page import Grid, Picture, Section, excerpt
from wordlab.research.reporting.plots import figure_plot

Weights = Float[np.ndarray, "layers heads target source"]

_SCORES = {
    "bleu": "BLEU",
    "bleu_lower_tok": "BLEU, lower-cased",
    "chrf": "chrF",
    "exact": "Exactly right",
}


def score_grid(rows: Mapping[str, Mapping[str, float]], signatures: Mapping[str, str]) -> Grid:
    cells = [[name, *(scores[score] for score in _SCORES)] for name, scores in rows.items()]
    signed = "; ".join(f"{_SCORES[score]}: {text}" for score, text in signatures.items())
    return Grid(["Model", *_SCORES.values()], cells, f"On the test pairs, by sacreBLEU. {signed}.")


def samples_section(sources: Sequence[str], wanted: Sequence[str], found: Sequence[str]) -> Section:
    rows = [list(map(excerpt, row)) for row in zip(sources, found, wanted, strict=True)]
    rows = rows[:: max(len(rows) // 15, 1)][:15]
    caption = "Test pairs at even intervals, not picked for their quality."
    return Section("Samples", [Grid(["Source", "Translation", "Reference"], rows, caption)])


def attention_section(
    maps: Sequence[Weights], names: Sequence[tuple[Sequence[str], Sequence[str]]]
) -> Section:
    """The first pair by layer and head, and every pair by the mean of its last layer."""
    several = maps[0][..., 0, 0].size > 1
    caption = "The mean of the last layer's heads." if several else "The weights of attention."
    pictures = [
        _attention_map(weights[-1:].mean(axis=1, keepdims=True), *pair, caption)
        for weights, pair in zip(maps, names, strict=True)
    ]
    if several:
        pictures.append(_attention_map(maps[0], *names[0], "The first pair, by layer and head."))
    about = (
        "Each row is a subword of the model's own translation, and is darkest where the model"
        " looked in the source. ∎ is the end of a text."
    )
    return Section("Attention", [about, *pictures])


def _attention_map(
    weights: Weights, source: Sequence[str], target: Sequence[str], caption: str
) -> Picture:
    """A panel for each layer and head, with the source along it and the translation down it."""
    layers, heads = weights.shape[:2]
    alone = layers * heads == 1

    def draw(figure: Figure) -> None:
        panels = figure.subplots(layers, heads, squeeze=False)
        for (layer, head), axes in np.ndenumerate(panels):
            axes.imshow(weights[layer, head], cmap="Blues", vmin=0, vmax=1, aspect="auto")
            below, left = source if layer == layers - 1 else [], [] if head else target
            axes.set_xticks(range(len(below)), below, rotation=90)
            axes.set_yticks(range(len(left)), left)
            axes.tick_params(length=0, labelsize=8 if alone else 7)
            axes.spines[:].set(visible=True, color="#e8ebef")
            if not alone:
                axes.set_title(f"layer {layer + 1}, head {head + 1}", fontsize=8)

    if alone:
        return figure_plot(draw, caption, (4.8, 1.2 + 0.17 * len(target)))
    size = (0.8 + heads * max(2, 0.13 * len(source)), 0.8 + layers * (0.4 + 0.12 * len(target)))
    return figure_plot(draw, caption, size)
