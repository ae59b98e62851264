"""The metrics and the report of pretraining, and of fine-tuning for a score."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from wordlab.research.data.datasets.splits import Examples
from wordlab.research.reporting.page import Grid, Picture, Section, excerpt
from wordlab.research.reporting.plots import curves, plot, series
from wordlab.research.runs.run import Outcome
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.inputs import BertInputs
from wordlab.research.tasks.pretrained.pairs import columns, legible
from wordlab.research.tasks.pretrained.scores import Scores, pearson, rmse, spearman
from wordlab.research.tasks.pretrained.tokenizers import Pieces
from wordlab.research.train.job import Fitted

_EXAMPLES = 8
_CONTEXT = 12
_MISTAKES = 15


def _curve(fitted: Fitted, metric: str, caption: str) -> Picture:
    names = {"training": metric, "validation": f"validation_{metric}"}
    lines = {kind: series(fitted.history, name) for kind, name in names.items()}
    return curves(lines, metric.replace("_", " "), caption)


def untrained_section(config: EncoderConfig, bert: Pretrained) -> Section:
    row = config.checkpoint, bert.config.layers, bert.config.width, bert.config.vocabulary
    grid = Grid(["Checkpoint", "Layers", "Width", "Word pieces"], [row], "Nothing was trained.")
    return Section("Result", [grid])


def _guesses(bert: Pretrained, held_out: Sequence[Pieces]) -> Grid:
    pieces, texts, truths = bert.pieces, [], []
    reach = min(_CONTEXT, bert.longest // 4)
    for passage in held_out[:_EXAMPLES]:
        ids = passage[: 2 * reach].tolist()
        truths.append(pieces.word(ids[len(ids) // 2]))
        ids[len(ids) // 2] = pieces.mask
        texts.append(pieces.joined(ids))
    first = {mask.text: mask for mask in reversed(Reader(bert).fill(texts, 3))}
    rows = [(texts[row], truths[row], *first[row].words) for row in sorted(first)]
    return Grid(["Held-out text", "Hidden", "First guess", "Second", "Third"], rows)


def pretraining_outcome(
    config: EncoderConfig,
    bert: Pretrained,
    fitted: Fitted,
    tokens: int,
    held_out: Sequence[Pieces],
    ranked: bool,
) -> Outcome:
    """With `ranked`, the metrics include one that a sweep can rank by."""
    metrics = {"masked_word_loss": "loss", "masked_word_accuracy": "accuracy"}
    pictures = [_curve(fitted, "loss", "Cross-entropy of the hidden words.")]
    if bert.config.next_sentence:
        metrics["next_sentence_accuracy"] = "next_sentence_accuracy"
        caption = "Telling whether the second segment follows; chance is 0.5."
        pictures.append(_curve(fitted, "next_sentence_accuracy", caption))
    if ranked:
        metrics["validation_loss"] = "loss"
    members = [
        {name: record[f"validation_{recorded}"] for name, recorded in metrics.items()}
        for record in fitted.kept_records()
    ]
    about = (
        f"{config.pretrains:,} steps on {tokens:,} tokens of {config.corpus or config.data}, from"
        f" {config.checkpoint or 'random weights'}. On held-out text, the model then finds"
        f" {members[0]['masked_word_accuracy']:.1%} of the hidden words."
    )
    return Outcome(members, [Section("Pretraining", [about, *pictures, _guesses(bert, held_out)])])


def _cosines(bert: Pretrained, pairs: Sequence[str]) -> Scores:
    first, second = Reader(bert).directions(columns(pairs, paired=True))[0]
    return (first * second).sum(axis=1)


def _errors_section(test: Examples, predicted: Scores) -> Section:
    worst = np.argsort(-abs(predicted - test.labels), kind="stable")[:_MISTAKES]
    texts = legible([test.texts[row] for row in worst])
    rows = list(zip(map(excerpt, texts), test.labels[worst], predicted[worst], strict=True))
    grid = Grid(["Text", "Score", "Predicted"], rows, "Wrong scores show up here too.")
    return Section("Largest errors", [grid])


def regression_outcome(
    name: str,
    config: EncoderConfig,
    inputs: BertInputs,
    fitted: Fitted,
    validated: Sequence[Float[np.ndarray, "texts 1"]],
    tested: Sequence[Float[np.ndarray, "texts 1"]],
    earlier: Sequence[Section],
) -> Outcome:
    """`validated` and `tested` have each seed's scores for the texts of those splits."""
    assert (data := inputs.labelled)
    truth = data.test.labels
    baselines = {"mean_test_rmse": rmse(truth, data.train.labels.mean())}
    rows: list[list[str | float | None]] = []
    if config.paired and inputs.checkpoint and not inputs.checkpoint.pooling.lacking:
        cosines = _cosines(inputs.checkpoint, data.test.texts)
        baselines["cosine_test_spearman"] = correlation = spearman(truth, cosines)
        rows.append(["The untuned encoder's cosine", correlation, pearson(truth, cosines), None])
    rows.append(["The mean score", None, None, baselines["mean_test_rmse"]])
    measures = {"test_spearman": spearman, "test_pearson": pearson, "test_rmse": rmse}
    members = [
        {metric: measure(truth, test[:, 0]) for metric, measure in measures.items()}
        | {"validation_spearman": spearman(data.validation.labels, validation[:, 0]), **baselines}
        for validation, test in zip(validated, tested, strict=True)
    ]
    means = [float(np.mean([member[metric] for member in members])) for metric in measures]
    grid = Grid(
        ["Model", "Spearman", "Pearson", "Root mean squared error"],
        [[name, *means], *rows],
        "On the test texts." + f" The mean of {len(members)} seeds." * (len(members) > 1),
    )
    sizes = [len(part.texts) for part in (data.train, data.validation, data.test)]
    about = (
        f"{config.data}: the labels are learnt as scores, from {sizes[0]:,} training texts, with"
        f" {sizes[1]:,} for validation and {sizes[2]:,} for the test. What follows, and --predict,"
        f" use seed {fitted.seeds[0]}'s weights of step {fitted.kept_steps[0]:,}, its best on the"
        " validation texts."
    )

    def draw(axes: Axes) -> None:
        size = float(np.clip(10_000 / len(truth), 3, 24))
        axes.scatter(truth, tested[0][:, 0], s=size, lw=0, alpha=0.5, rasterized=True)
        axes.plot(*[[truth.min(), truth.max()]] * 2, color="black", lw=0.6)
        axes.set(xlabel="true score", ylabel="predicted score")

    pictures = [
        _curve(fitted, "loss", "Squared error, as a share of the scores' variance."),
        plot(draw, "The test texts. A perfect model would put them on the line."),
    ]
    sections = [Section("Result", [grid, about]), *earlier, Section("Training", pictures)]
    return Outcome(members, [*sections, _errors_section(data.test, tested[0][:, 0])])
