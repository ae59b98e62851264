"""What the translation experiments share: their settings, training and report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from wordlab.research.algorithms.gradient_descent import averaged, gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.data.text.batching import Buckets, Tokens
from wordlab.research.data.text.subwords import Subwords, learn_subwords
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_text
from wordlab.research.models.translator import Translator
from wordlab.research.reporting.page import Picture, Section
from wordlab.research.reporting.plots import training_curves
from wordlab.research.runs.config import (
    Count,
    NonNegative,
    OptimizerName,
    Positive,
    Share,
    SplitConfig,
    Whole,
)
from wordlab.research.runs.presets import traits_of
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.translation.corpus import Pair, Parallel, ParallelSource, split_pairs
from wordlab.research.tasks.translation.inference.decoding import (
    Search,
    attention_weights,
    stretch_of,
)
from wordlab.research.tasks.translation.inference.model import (
    LENGTHS,
    SENTENCES,
    SUBWORDS,
    UNSEEN,
    Beams,
)
from wordlab.research.tasks.translation.inference.sentences import usual_sentences
from wordlab.research.tasks.translation.inference.texts import TextTranslator
from wordlab.research.tasks.translation.inference.unseen import (
    Unseen,
    from_vocabulary,
    learn_unseen,
)
from wordlab.research.tasks.translation.report import attention_section, samples_section, score_grid
from wordlab.research.tasks.translation.scores import score_translations
from wordlab.research.tasks.translation.training import (
    initial_weights,
    side_by_side,
    translation_loss,
)
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

log = logging.getLogger(__name__)

FEWEST_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(SplitConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "target_data")
    WHEN_ABSENT: ClassVar[Mapping[str, Any]] = {"split_sentences": False, "copy_unseen": False}

    data: str = "dates"
    """A table, a file of source lines, a name or folder of files that end in their language,
    multi30k, tfds:NAME, or dates, which is synthetic."""
    target_data: str | None = None
    """The file whose lines translate those of --data."""
    source_lang: str | None = None
    """The language to translate from, such as de."""
    target_lang: str | None = None
    """The language to translate into."""
    source_column: str | None = None
    """The column of a table that holds the sources; by default --source-lang, else source."""
    target_column: str | None = None
    """The column that holds the targets; by default --target-lang, else target."""
    encoding: str | None = None
    """The files' text encoding; by default it is detected."""
    sheet: str | None = None
    """The sheet of a workbook; by default the visible one that has the columns."""
    held_out: Count = 1000
    """Pairs drawn for validation, and for the test, where the data has no such split."""
    vocabulary_size: Count = 8000
    """Subwords, for both languages together."""
    max_length: Annotated[int, Field(ge=2, le=2048)] = 128
    """A training pair with more subwords on either side is skipped, and counted."""
    batch_tokens: Count = 1024
    """Tokens on each side of a batch, with padding."""
    epochs: Count = 20
    """Passes over the training pairs, or as many more as make 1,000 steps."""
    steps: Count | None = None
    """The number of steps, in place of --epochs."""
    evaluate_every: Count = 250
    """Steps between validations and checkpoints."""
    patience: Count = 10
    """Stop after this many validations without a better result."""
    learning_rate: Positive = 3e-3
    """The peak rate."""
    warmup_steps: Whole = 400
    """Steps in which the rate climbs to its peak."""
    decay: Literal["linear", "inverse_sqrt"] = "linear"
    """How the rate falls: in a line to zero, or as in the Transformer paper."""
    optimizer: OptimizerName = "adamw"
    """One of optax's by name, such as adamw, lion, muon, adafactor or sgd."""
    weight_decay: NonNegative = 0.05
    """For an optimiser that has one."""
    dropout: Share = 0.2
    """The share of features dropped in training."""
    label_smoothing: Share = 0.1
    """The share of each target that is spread over all subwords."""
    average_steps: Count = 200
    """The weights that translate are a moving average over about this many steps; 1 is none."""
    beam_size: Beams = 5
    """1 is greedy."""
    length_penalty: NonNegative = 1.0
    """Higher favours longer translations."""
    split_sentences: bool = True
    """Whether a text with more sentences than the training sources have is translated in parts."""
    copy_unseen: bool = True
    """Whether a name or number that training never saw is copied to a translation that lacks it.
    Web addresses, and words with unknown characters, always are."""

    def source(self) -> ParallelSource:
        files = self.data, self.target_data, self.source_lang, self.target_lang
        return ParallelSource(*files, *self.columns(), self.encoding, self.data_dir, self.sheet)

    def suited_preset(self) -> str | None:
        data = traits_of(self.source().pairs())
        return "multi30k" if data.texts >= 20_000 and data.length >= 8 else None

    def tuned(self) -> Mapping[str, Any]:
        return {**super().tuned(), **self.languages()}

    def network(self, subwords: Subwords) -> Translator:
        raise NotImplementedError

    def languages(self) -> dict[str, str]:
        """Multi30k's default direction, as a part of `tuned()`."""
        if self.data != "multi30k":
            return {}
        backwards = self.source_lang == "en" or self.target_lang == "de"
        source, target = ("en", "de") if backwards else ("de", "en")
        return {"source_lang": source, "target_lang": target}

    def chosen(self) -> dict[str, object]:
        """The languages decide their own defaults, so they are always named."""
        return super().chosen() | {name: getattr(self, name) for name in self.languages()}

    def columns(self) -> tuple[str, str]:
        return (
            self.source_column or self.source_lang or "source",
            self.target_column or self.target_lang or "target",
        )

    def search(self, stretch: float) -> Search:
        return Search(self.beam_size, self.length_penalty, stretch, self.max_length + 1)


def read_pairs(config: TranslationConfig) -> Parallel:
    pairs = config.source().pairs()
    return split_pairs(pairs, config.held_out, config.data_seed, config.split_version)


def _sides(pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
    return [pair.source for pair in pairs], [pair.target for pair in pairs]


def _encode(subwords: Subwords, pairs: Sequence[Pair], most: int, kind: str) -> list[Tokens]:
    sources, targets = _sides(pairs)
    both = map(side_by_side, subwords.encode(sources), subwords.encode_targets(targets))
    if not (kept := [pair for pair in both if len(pair) <= most + 1]):
        raise InputError(
            f"Every {kind} pair has more than {most} subwords. Give a sentence a pair, or raise"
            " --max-length."
        )
    if len(kept) < len(pairs):
        message = "%d of %d %s pairs have more than %d subwords (--max-length), and were skipped."
        log.warning(message, len(pairs) - len(kept), len(pairs), kind, most)
    return kept


def train_translator(config: TranslationConfig, data: Parallel, run: Run) -> Outcome:
    learn = partial(learn_subwords, *_sides(data.train), config.vocabulary_size)
    subwords = Subwords(**run.remember(SUBWORDS, learn))
    train = _encode(subwords, data.train, config.max_length, "training")
    validation = _encode(subwords, data.validation, config.max_length, "validation")
    search = config.search(**run.remember(LENGTHS, lambda: {"stretch": stretch_of(train)}))
    network = config.network(subwords)

    batches = Buckets(train, config.batch_tokens, config.data_seed, by_tokens=True, fine=True)
    steps = config.steps or max(config.epochs * len(batches), FEWEST_STEPS)
    hyper = ("learning_rate", "weight_decay", "dropout", "label_smoothing")
    settings = Settings(
        steps=steps,
        evaluate_every=config.evaluate_every,
        hyper={name: getattr(config, name) for name in hyper},
        validation=[
            batch.tokens
            for batch in Buckets(validation, config.batch_tokens, by_tokens=True).in_order()
        ],
        stopping=Stopping(best_accuracy, config.patience),
    )
    optimizer = scheduled(
        steps, config.warmup_steps / steps, config.decay, b2=0.98, name=config.optimizer
    )
    algorithm = gradient_descent(
        partial(initial_weights, network),
        translation_loss(network, compute_dtype(config.precision)),
        optimizer,
    )
    fitted = run.fit(
        averaged(algorithm, config.average_steps),
        lambda seed, step: batches.at(seed, step).tokens,
        None,
        settings,
    )
    return _outcome(config, data, run, fitted, subwords, search)


def _outcome(
    config: TranslationConfig,
    data: Parallel,
    run: Run,
    fitted: Fitted,
    subwords: Subwords,
    search: Search,
) -> Outcome:
    network = config.network(subwords)
    (sources, targets), validation = _sides(data.test), _sides(data.validation)
    message = "Translating the held-out pairs: %d of the test, then %d of validation."
    log.info(message, len(sources), len(validation[0]))
    most = None
    if config.split_sentences:
        most = run.remember(SENTENCES, lambda: usual_sentences(_sides(data.train)[0]))
    unseen = from_vocabulary(subwords)
    if config.copy_unseen:
        unseen = Unseen(**run.remember(UNSEEN, partial(learn_unseen, *_sides(data.train))))
    members, tested = [], []
    for weights in fitted.weights:
        translator = TextTranslator(
            network, weights, subwords, search, unseen, most, "held-out pair"
        )
        found = translator.translate([*sources, *validation[0]], warn_of_copies=False)
        tested.append(found[: len(sources)])
        scores, signatures = score_translations(tested[-1], targets)
        tuning, _ = score_translations(found[len(sources) :], validation[1])
        members.append(
            {f"test_{name}": score for name, score in scores.items()}
            | {"validation_bleu": tuning["bleu"]}
        )
    write_text(run.folder / "test_translations.txt", "".join(f"{line}\n" for line in tested[0]))

    means = {name: fmean(member[f"test_{name}"] for member in members) for name in scores}
    rows = {f"wordlab {config.experiment}": means}
    rows["Copying the source"] = score_translations(sources, targets)[0]
    about = (
        f"{'A synthetic task of rewriting dates' if config.data == 'dates' else config.data}:"
        f" {len(data.train):,} training, {len(data.validation):,} validation and {len(sources):,}"
        f" test pairs, in {len(subwords):,} subwords. Decoding has {search.beams} beam(s). The"
        f" samples, test_translations.txt and --predict use seed {run.seeds[0]}'s weights of step"
        f" {fitted.kept_steps[0]:,}, its best on the validation pairs."
    )
    if data.near_copies:
        about += f" {data.near_copies:,} copies and near copies were kept on one side of the split."
    sections = [
        Section("Result", [score_grid(rows, signatures), about]),
        Section("Training", training_curves(fitted.history)),
        samples_section(sources, targets, tested[0]),
    ]
    pairs = list(zip(subwords.encode(sources), subwords.encode_targets(tested[0]), strict=True))
    if shown := _legible(pairs, config.max_length):
        maps = attention_weights(network, fitted.weights[0], shown)
        names = [(subwords.names(source), subwords.names(target)) for source, target in shown]
        if maps:
            sections.append(attention_section(maps, names))
            pictures = [block for block in sections[-1].blocks if isinstance(block, Picture)]
            for number, picture in enumerate(pictures, 1):
                with replacing(run.folder / f"attention-{number}.svg") as scratch:
                    scratch.write_bytes(picture.content)
    return Outcome(members, sections)


def _legible(pairs: Sequence[tuple[Tokens, Tokens]], most: int) -> list[tuple[Tokens, Tokens]]:
    """Four pairs, as near as can be to the length that suits a picture."""
    fitting = (pair for pair in pairs if max(map(len, pair)) <= min(most, 64))
    return sorted(fitting, key=lambda pair: abs(max(map(len, pair)) - 13))[:4]
