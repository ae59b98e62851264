"""A translation run: reading the pairs, training, and the report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from wordlab.research.algorithms.gradient_descent import averaged, gradient_descent
from wordlab.research.algorithms.optimizers import scheduled
from wordlab.research.data.text.batching import Buckets, Tokens
from wordlab.research.data.text.subwords import Subwords, learn_subwords
from wordlab.research.errors import InputError
from wordlab.research.files import replacing, write_text
from wordlab.research.reporting.page import Picture, Section
from wordlab.research.reporting.plots import training_curves
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.tasks.translation.config import TranslationConfig
from wordlab.research.tasks.translation.corpus import Pair, ParallelCorpus, split_pairs
from wordlab.research.tasks.translation.inference.decoding import (
    BeamSettings,
    attention_weights,
    stretch_of,
)
from wordlab.research.tasks.translation.inference.sentences import usual_sentences
from wordlab.research.tasks.translation.inference.texts import TextTranslator
from wordlab.research.tasks.translation.inference.unseen import (
    Unseen,
    from_vocabulary,
    learn_unseen,
)
from wordlab.research.tasks.translation.model import (
    LENGTHS,
    SENTENCES,
    SUBWORDS,
    TEST_TRANSLATIONS,
    UNSEEN,
)
from wordlab.research.tasks.translation.report import attention_section, samples_section, score_grid
from wordlab.research.tasks.translation.scores import score_translations
from wordlab.research.tasks.translation.training import (
    initial_weights,
    stack_pair,
    translation_loss,
)
from wordlab.research.train.job import Fitted, Settings
from wordlab.research.train.precision import compute_dtype
from wordlab.research.train.stopping import Stopping, best_accuracy

log = logging.getLogger(__name__)

FEWEST_STEPS = 1000


def read_pairs(config: TranslationConfig) -> ParallelCorpus:
    pairs = config.source().pairs()
    return split_pairs(pairs, config.held_out, config.data_seed, config.split_version)


def _sides(pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
    return [pair.source for pair in pairs], [pair.target for pair in pairs]


def _encode(subwords: Subwords, pairs: Sequence[Pair], most: int, kind: str) -> list[Tokens]:
    sources, targets = _sides(pairs)
    both = map(stack_pair, subwords.encode(sources), subwords.encode_targets(targets))
    if not (kept := [pair for pair in both if len(pair) <= most + 1]):
        raise InputError(
            f"Every {kind} pair has more than {most} subwords. Give a sentence a pair, or raise"
            " --max-length."
        )
    if len(kept) < len(pairs):
        message = "%d of %d %s pairs have more than %d subwords (--max-length), and were skipped."
        log.warning(message, len(pairs) - len(kept), len(pairs), kind, most)
    return kept


def train_translator(config: TranslationConfig, data: ParallelCorpus, run: Run) -> Outcome:
    learn = partial(learn_subwords, *_sides(data.train), config.vocabulary_size)
    subwords = Subwords.restore(run.remember(SUBWORDS, learn))
    train = _encode(subwords, data.train, config.max_length, "training")
    validation = _encode(subwords, data.validation, config.max_length, "validation")
    search = config.search(**run.remember(LENGTHS, lambda: {"stretch": stretch_of(train)}))
    network = config.network(subwords)

    batches = Buckets(train, config.batch_tokens, config.data_seed, by_tokens=True, fine=True)
    steps = config.steps or max(config.epochs * len(batches), FEWEST_STEPS)
    settings = Settings(
        steps=steps,
        evaluate_every=config.evaluate_every,
        hyper={
            "learning_rate": config.learning_rate,
            "weight_decay": config.weight_decay,
            "dropout": config.dropout,
            "label_smoothing": config.label_smoothing,
        },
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
    data: ParallelCorpus,
    run: Run,
    fitted: Fitted,
    subwords: Subwords,
    search: BeamSettings,
) -> Outcome:
    network = config.network(subwords)
    (sources, targets), validation = _sides(data.test), _sides(data.validation)
    message = "Translating the held-out pairs: %d of the test, then %d of validation."
    log.info(message, len(sources), len(validation[0]))
    most = None
    if config.split_sentences:
        most = run.remember(SENTENCES, lambda: usual_sentences(_sides(data.train)[0]))
    unseen = Unseen(**run.remember(UNSEEN, partial(learn_unseen, *_sides(data.train))))
    if not config.copy_unseen:
        unseen = replace(from_vocabulary(subwords), conventions=unseen.conventions)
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
    write_text(run.folder / TEST_TRANSLATIONS, "".join(f"{line}\n" for line in tested[0]))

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
