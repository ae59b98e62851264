"""`--export`: a run's student, in a folder that says what it holds."""

from pathlib import Path
from typing import Any

from wordlab.research.errors import InputError
from wordlab.research.runs.exports import StoredExport, new_export
from wordlab.research.runs.protection import EXPORT_FILE
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder
from wordlab.research.tasks.labelling.learning.estimates import sample_estimate
from wordlab.research.tasks.labelling.model.classifier import Classifier
from wordlab.research.tasks.labelling.model.student import Student, distil
from wordlab.research.tasks.labelling.review.worklist import read_worklist

_VOCABULARY, _CONTENTS = "vocabulary.txt", "contents.txt"


def _keep_encoder(
    encoder: SentenceEncoder, run: StoredRun[ClassifierConfig], files: dict[str, Any]
) -> str:
    """Name the encoder if the hub has the very same. Gives the line that lists it."""
    config = run.config
    if commit := run.recall("config.json").get("commits", {}).get(config.encoder):
        name = f"{str(config.encoder).partition('@')[0]}@{commit}"
        if encoder.refer_to(name, config.encoder_length, config.encoder_int8, files):
            return f"the name of its encoder, which it loads from the Hugging Face hub: {name}"
    return (
        "a copy of its encoder. If that was trained or tuned on private texts, its tokens and"
        " weights may reveal them; --fast leaves it out"
    )


def _contents(student: Student, teacher: Classifier, run: ClassifierConfig, encoder: str) -> str:
    classes, grouped = teacher.classes, not (teacher.given_digests.size or teacher.empty_rule)
    held = [
        f"the names of its {len(classes):,} classes"
        + ", which are phrases from the texts" * (grouped and not teacher.featurizer.keywords)
        + f": {', '.join(map(repr, classes))}",
        f"the names of the text and label columns: {', '.join(run.text_column + run.label_column)}",
        f"a vocabulary of {len(student.vocabulary):,} words, listed in {_VOCABULARY}",
        "weights for those words, and for pairs of words and runs of up to five characters. They"
        " are stored as hashes, by which anyone can check a guess",
        *[f"weights for the encoder's outputs, their mean over all texts, and {encoder}"]
        * bool(encoder),
    ]
    lines = [
        "This model learnt from a run's answers. It holds no text, excerpt or vector of a text.",
        "It does hold:",
        *(f"- {item}." for item in held),
        f"Each word, pair and run is in at least {student.min_df} different texts, where near"
        " copies and texts that share a rare passage count as one. None is from a long number, or"
        " an e-mail or web address. If a name that recurs is among them, export again with"
        " --exclude-words.",
        "It does not recognise the texts that were labelled, and has no rules for keywords or"
        " footers: it learnt from their effect.",
    ]
    if student.lost:
        lines.append(f"For want of texts, it never predicts {', '.join(map(repr, student.lost))}.")
    if len(student.agrees):
        share, low, high, count, _ = sample_estimate(student.agrees)
        lines.append(
            f"It agrees with the run on {share:.1%} of {count:,} held-out texts, with a 95%"
            f" interval of {low:.1%} to {high:.1%}. The run has seen those texts, so on new ones it"
            " may be a few points less. The run's estimated accuracy is not this model's."
        )
    else:
        lines.append("There are too few texts to measure how often it agrees with the run.")
    if teacher.threshold:
        which = "every row" if teacher.threshold > 1 else f"rows below {teacher.threshold:.3f}"
        lines.append(
            f"Like the run, it holds back {which}. --min-precision was measured for the run, and is"
            " no promise for this model: check it on new labels, with --truth-column."
        )
    return "\n".join(lines) + "\n"


def export_run(
    run: StoredRun[ClassifierConfig], teacher: Classifier, folder: Path, fast: bool, omit: list[str]
) -> str:
    """Write the folder, and give the text that says what it holds."""
    if isinstance(run, StoredExport):
        raise InputError(f"{run.folder} is an export already. Copy it, or export its run again.")
    config = run.config
    with new_export(folder) as files:
        texts = read_worklist(run.folder)["text"].to_pylist()
        student = distil(teacher, texts, fast, config.max_terms, [*config.exclude_words, *omit])
        files |= student.classifier.in_memory().content
        encoder = student.classifier.featurizer.embedding
        kept = _keep_encoder(encoder, run, files) if isinstance(encoder, SentenceEncoder) else ""
        files[_VOCABULARY] = "".join(f"{word}\n" for word in student.vocabulary)
        files[_CONTENTS] = _contents(student, teacher, config, kept)
        files[EXPORT_FILE] = {
            "experiment": config.experiment,
            "settings": {"text_column": config.text_column, "label_column": config.label_column},
            "agreement": float(student.agrees.mean()) if len(student.agrees) else None,
            "compared": len(student.agrees),
        }
    return files[_CONTENTS]
