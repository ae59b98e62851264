"""A `classifier` run from end to end: reading its inputs, training, and writing its outputs."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wordlab.research.data.datasets.exports import is_from_prodigy
from wordlab.research.data.io.outputs import check_addable, with_columns, write_table
from wordlab.research.errors import InputError
from wordlab.research.files import user_path, write_json
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.columns import ADDED
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.features.encoder import (
    EncodedTexts,
    SentenceEncoder,
    encode_corpus,
    encoder_of,
)
from wordlab.research.tasks.labelling.groups.grouping import DRAFT, Grouping
from wordlab.research.tasks.labelling.inputs.dataset import Dataset, read_dataset
from wordlab.research.tasks.labelling.inputs.sampling import without_sorted_sample
from wordlab.research.tasks.labelling.keywords.check import check_keywords
from wordlab.research.tasks.labelling.keywords.class_files import read_classes
from wordlab.research.tasks.labelling.keywords.descriptions import Descriptions
from wordlab.research.tasks.labelling.keywords.files import keywords_of, read_lists
from wordlab.research.tasks.labelling.keywords.vetting import vet_descriptions, vet_keywords
from wordlab.research.tasks.labelling.learning.blend import Blend
from wordlab.research.tasks.labelling.learning.estimates import (
    in_random_sample,
    precision_threshold,
)
from wordlab.research.tasks.labelling.learning.fitting import in_run
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.training import (
    ChosenBlend,
    ClassifierTrainer,
    EmbeddedCorpus,
)
from wordlab.research.tasks.labelling.reports import findings
from wordlab.research.tasks.labelling.reports.caveats import blanks_may_mean_none
from wordlab.research.tasks.labelling.reports.evaluation import Evaluation
from wordlab.research.tasks.labelling.reports.sections import report_sections
from wordlab.research.tasks.labelling.review.outputs import write_review_files
from wordlab.research.tasks.labelling.review.selection import select_batch
from wordlab.research.tasks.labelling.review.worklist import GROUPS
from wordlab.research.tasks.labelling.shares.census import CENSUS, take_census
from wordlab.research.tasks.labelling.shares.display import shares_section
from wordlab.research.tasks.labelling.shares.stored import own_labels
from wordlab.research.tasks.pretrained.checkpoints import Pretrained

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunInputs:
    dataset: Dataset
    encoder: Pretrained | None

    @property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint + (self.encoder.fingerprint if self.encoder else "")


def dataset_of(config: ClassifierConfig) -> Dataset:
    descriptions = None
    if config.classes:
        lists = read_lists(user_path(config.keywords)) if config.keywords else {}
        descriptions = Descriptions.of(read_classes(user_path(config.classes)), lists)
    return read_dataset(
        config.source(),
        config.text_column,
        config.label_column,
        config.truth_column,
        list(map(user_path, config.reviewed)),
        descriptions.complete_keywords() if descriptions else keywords_of(config),
        config.multi_label,
        config.strip_boilerplate,
        descriptions,
    )


def check(config: ClassifierConfig, prefix: Path) -> tuple[dict[str, float], str]:
    if not (matches := (dataset := dataset_of(replace(config, classes=None))).matches):
        raise InputError("--check tries keywords. Name a file of them with --keywords.")
    return check_keywords(dataset.bags, matches, prefix)


def read_inputs(config: ClassifierConfig) -> RunInputs:
    dataset = replace(dataset_of(config), split_version=config.split_version)
    if all(map(dataset.table.has, ADDED)) and "reviewed" in dataset.table.texts("reason", ""):
        log.warning(
            "This table has a review's labels in predicted_label, which is not read. To keep them,"
            " train on the original table, with the review's answers.csv after --reviewed."
        )
    check_addable(dataset.table, ADDED)
    if dataset.matches:
        vet_keywords(dataset.bags, dataset.matches, dataset.labels, bool(dataset.descriptions))
    if dataset.descriptions:
        vet_descriptions(dataset.bags, dataset.descriptions, dataset.labels, bool(config.encoder))
    if config.min_precision and not dataset.labels.classes:
        log.warning("--min-precision needs labels, so every row gets its group.")
    if blanks_may_mean_none(dataset) and not is_from_prodigy(dataset.table):
        log.warning(
            "Every labelled row has a class, and a blank counts as not labelled yet. If a blank"
            " means that no class applies, write a lone ; in it, or the labels and their estimated"
            " accuracy will be far off."
        )
    if config.split_version > 2:
        dataset = without_sorted_sample(dataset)
    return RunInputs(dataset, encoder_of(config))


def _cross_validate(
    trainer: ClassifierTrainer, run: Run, seed: int, folds: int | None
) -> ChosenBlend:
    """The result is kept, so that a resume does not cross-validate again."""
    if (run.folder / (name := f"validation_{seed}.npz")).exists():
        kept = StoredRun(run.folder, None).arrays(name)
        return Blend(*(kept[key] for key in Blend._fields)), Validation.restore(kept)
    with run.clock.training(), run.progress("cross-validation", 100) as show:
        blend, validation = trainer.cross_validate(seed, folds, lambda done: show(int(100 * done)))
    if validation:
        run.keep_arrays(name, blend._asdict() | validation.arrays())
    return blend, validation


def _train_seed(
    config: ClassifierConfig,
    dataset: Dataset,
    encoding: tuple[SentenceEncoder, EncodedTexts] | None,
    run: Run,
    seed: int,
) -> Evaluation | Grouping:
    fit_of = in_run(run, seed, config.seed)
    embedded = EmbeddedCorpus.of(dataset, encoding, seed, config.max_terms)
    if not dataset.labels.classes:
        naming = config.exclude_words, config.groups_version
        return Grouping.train(dataset, embedded, config.topics, seed, fit_of, *naming)
    trainer = ClassifierTrainer.prepare(
        dataset, dataset.labels, embedded, fit_of, empty_apart=config.groups_version > 1
    )
    blend, validation = _cross_validate(trainer, run, seed, config.folds)
    classifier, cutoff = trainer.train(blend), None
    if config.min_precision:
        confidence, correct = np.zeros(0), np.zeros(0, bool)
        if validation:
            sample = in_random_sample(validation, dataset.labels)
            confidence = validation.confidence[sample]
            correct = validation.correct(dataset.labels)[sample]
        cutoff = precision_threshold(confidence, correct, config.min_precision)
        classifier = replace(classifier, threshold=cutoff.threshold, precision=cutoff.precision)
    predictions = classifier.predict(trainer.featurized, with_reasons=seed == config.seed)
    return Evaluation(trainer, embedded.graph, classifier, predictions, validation, cutoff)


def train(config: ClassifierConfig, inputs: RunInputs, run: Run) -> Outcome:
    dataset, encoding = inputs.dataset, None
    if described := dataset.descriptions:
        run.remember("classes.json", lambda: described.texts)
        run.remember("keywords.json", lambda: described.keywords)
    elif dataset.matches:
        run.remember("keywords.json", dataset.matches.keywords.lists)
    if inputs.encoder:
        encoding = encode_corpus(inputs.encoder, dataset.stripped_texts(), run)
    first = _train_seed(config, dataset, encoding, run, config.seed)
    others = (_train_seed(config, dataset, encoding, run, seed) for seed in run.seeds[1:])
    members = [first.metrics(run.swept), *(other.metrics(run.swept) for other in others)]

    first.classifier.store(run)
    if isinstance(first, Grouping):
        first.announce()
        summary = first.summary()
    else:
        findings.announce(first)
        summary = findings.summary(first)
    columns = dict(first.predictions.frame(dataset.text_of_row).items())
    write_table(run.folder / "predictions.csv", with_columns(dataset.table, columns))
    write_json(run.folder / "summary.json", summary)
    sizes = config.review_size, config.random_share, config.data_seed
    batch = select_batch(dataset, first.graph, first.predictions.probabilities, *sizes)
    write_review_files(
        run.folder, dataset, first.classifier, first.featurized, first.predictions, batch
    )
    log.info("The labels are in %s", run.folder / "predictions.csv")
    if isinstance(first, Grouping):
        first.write_draft(draft := run.folder / DRAFT)
        write_json(run.folder / GROUPS, first.overview())
        log.info("Name them with --review %s, or edit %s for --keywords.", run.folder, draft)
        return Outcome(members, first.sections())
    if suspects := first.suspects():
        write_table(run.folder / "suspect_labels.csv", suspects)
    own = own_labels(config, dataset.table, dataset.labels.multi_label)
    unaided = first.featurized.inputs.keywords
    census = take_census(dataset, first.predictions, first.validation, own, unaided)
    run.keep_arrays(CENSUS, census.arrays())
    sections = report_sections(first)
    return Outcome(members, [*sections[:2], shares_section(census), *sections[2:]])
