"""How well a sentence encoder's cosines order some pairs, before and after tuning."""

import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from wordlab.research.data.datasets.splits import Examples, Labelled
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.run import Outcome
from wordlab.research.tasks.pretrained.checkpoints import Pretrained
from wordlab.research.tasks.pretrained.config import EncoderConfig
from wordlab.research.tasks.pretrained.inference import Reader
from wordlab.research.tasks.pretrained.pairs import columns
from wordlab.research.tasks.pretrained.scores import pearson, spearman
from wordlab.research.tasks.pretrained.similarity import PairMatches
from wordlab.research.train.job import Fitted

log = logging.getLogger(__name__)

_TITLES = {
    "spearman": "Spearman",
    "pearson": "Pearson",
    "mrr": "Mean reciprocal rank",
    "recall_at_1": "A match comes first",
}
_CELLS_AT_ONCE = 1 << 22
_PAIRS_TRIED = 500


def match_ranks(
    firsts: Float[np.ndarray, "pairs size"],
    seconds: Float[np.ndarray, "pairs size"],
    of: PairMatches,
) -> Int[np.ndarray, "different_firsts"]:
    """The place of each first text's nearest match among all the second texts, from 1.

    Copies count once, and a tie counts against the match.
    """
    asked, offered = (np.unique(ids, return_index=True)[1] for ids in (of.firsts, of.seconds))
    ranks = []
    for some in np.array_split(asked, len(asked) * len(offered) // _CELLS_AT_ONCE + 1):
        cosines = firsts[some] @ seconds[offered].T
        best = np.where(of.between(some, offered), cosines, -np.inf).max(axis=1, keepdims=True)
        ranks.append(1 + (~(cosines < best) & of.wrong(some, offered)).sum(axis=1))
    return np.concatenate(ranks)


def measures(bert: Pretrained, config: EncoderConfig, pairs: Examples) -> dict[str, float]:
    """The first is the one that the best weights are chosen by."""
    sides = columns(pairs.texts, paired=True)
    firsts, seconds = Reader(bert).directions(sides, config.prompt_names)[0]
    if len(pairs.labels):
        cosines = (firsts * seconds).sum(axis=1)
        return {
            "spearman": spearman(pairs.labels, cosines),
            "pearson": pearson(pairs.labels, cosines),
        }
    ranks = match_ranks(firsts, seconds, PairMatches.of(sides))
    return {"mrr": float(np.mean(1 / ranks)), "recall_at_1": float(np.mean(ranks == 1))}


def warn_if_reversed(bert: Pretrained, config: EncoderConfig, pairs: Examples) -> None:
    """Where the untuned cosines fall as the scores rise, by over two standard errors."""
    rows = np.random.default_rng(0).permutation(len(pairs.labels))[:_PAIRS_TRIED]
    sample = Examples([pairs.texts[row] for row in rows], pairs.labels[rows])
    if (found := measures(bert, config, sample)["spearman"]) < -2 / len(rows) ** 0.5:
        log.warning(
            "The scores seem to run backwards: their Spearman correlation with the untuned cosines"
            " is %.2f. A higher score must mean more alike, or tuning spoils the encoder while its"
            " figures rise. If they are distances, ranks or class numbers (0 for entailment),"
            " reverse them and start again.",
            found,
        )


def similarity_outcome(
    config: EncoderConfig,
    data: Labelled,
    fitted: Fitted,
    untuned: Pretrained,
    tuned: Sequence[Pretrained],
    earlier: Sequence[Section],
) -> Outcome:
    tested = [measures(member, config, data.test) for member in tuned]
    main, names = next(iter(tested[0])), list(tested[0])
    validated = [record[f"validation_{main}"] for record in fitted.kept_records()]
    means = [float(np.mean([member[name] for member in tested])) for name in names]
    rows: list[list[str | float]] = [["Tuned", *means, float(np.mean(validated))]]
    baselines = {}
    if untuned.weights:
        before, bar = (
            measures(untuned, config, data.test),
            measures(untuned, config, data.validation),
        )
        baselines = {f"untuned_test_{name}": value for name, value in before.items()}
        baselines[f"untuned_validation_{main}"] = bar[main]
        rows.append(["Untuned", *before.values(), bar[main]])
        if validated[0] < bar[main]:
            log.warning(
                "Tuning lowered validation_%s from %.3f to %.3f. Keep the untuned encoder, or try"
                " more pairs or a lower --learning-rate.",
                *(main, bar[main], validated[0]),
            )
    members = [
        {f"test_{name}": value for name, value in test.items()}
        | {f"validation_{main}": validation, **baselines}
        for test, validation in zip(tested, validated, strict=True)
    ]
    grid = Grid(
        ["Encoder", *map(_TITLES.__getitem__, names), f"{_TITLES[main]} in validation"],
        rows,
        "On the test pairs." + f" The mean of {len(members)} seeds." * (len(members) > 1),
    )
    sizes = [len(part.texts) for part in (data.train, data.validation, data.test)]
    learnt = (
        "cosines are trained to follow the scores, from 0 for the lowest to 1 for the highest"
        if len(data.train.labels)
        else "every pair is taken as a match, and a first text is tested on finding its own among"
        " all the second texts of its split"
    )
    about = (
        f"{config.data}: {learnt}. There are {sizes[0]:,} training pairs, {sizes[1]:,} for"
        f" validation and {sizes[2]:,} for the test. The export and --predict use seed"
        f" {fitted.seeds[0]}'s weights of step {fitted.kept_steps[0]:,}, its best in validation."
    )
    name = f"validation_{main}"
    pictures = [
        curves({"training": series(fitted.history, "loss")}, "loss", "With dropout on."),
        curves({"validation": series(fitted.history, name)}, _TITLES[main], "Of all its pairs."),
    ]
    return Outcome(
        members, [Section("Result", [grid, about]), *earlier, Section("Training", pictures)]
    )
