"""Label texts from whatever you have: keywords, a few labels, all labels, or a mix.

    python launch.py --experiment classifier --data tickets.csv --out runs/tickets

docs/classifier.md has the guide and the method.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from wordlab.experiments.harness import terminal
from wordlab.experiments.harness.folder import SUGGESTED, RunFolder, default_folder
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.runs.config import Count, TextConfig, Texts
from wordlab.research.runs.run import Result
from wordlab.research.tasks.labelling.features.ngrams import MAX_TERMS
from wordlab.research.tasks.labelling.predictor import StoredClassifier

Columns = Annotated[Texts, Field(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class Config(TextConfig):
    SOURCES: ClassVar[tuple[str, ...]] = ("data", "keywords", "reviewed", "encoder")

    text_column: Columns = ("text",)  # type: ignore[assignment]
    """The column that holds the texts, or several to join."""
    label_column: Columns = ("label",)  # type: ignore[assignment]
    """The labels to learn from, blank where unknown; or a column of 0 and 1 for each class."""
    truth_column: Texts = ()
    """True labels that serve only for scoring, in either of those forms."""
    multi_label: bool = False
    """A cell holds any number of labels, between semicolons. A lone semicolon means none."""
    keywords: str | None = None
    """Each class's keywords, in JSON, YAML, TOML or a table."""
    check: bool = False
    """Do not train: count the matches, suggest further keywords, and write a file of them."""
    reviewed: Texts = ()
    """Tables with `text` and `label`, such as a filled-in review.xlsx. A later one overrules."""
    encoder: str | None = None
    """A pretrained encoder, such as sentence-transformers/all-MiniLM-L6-v2: a name on the Hugging
    Face hub, or a folder. Its vectors are cached."""
    encoder_length: Annotated[int, Field(ge=8)] = 128
    """The encoder reads this many tokens of a text; keywords and words count in all of it."""
    encoder_int8: bool = False
    """The encoder multiplies 8-bit integers, which some processors do faster."""
    min_precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Label only the rows that can be labelled this precisely, and leave the others blank."""
    topics: Annotated[int, Field(ge=2, le=500)] | None = None
    """The number of groups, when there are no keywords and no labels; by default it is chosen."""
    review_size: Count = 100
    """How many rows review.csv has."""
    random_share: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The share of them that is drawn at random, to measure the accuracy. The rest is chosen."""
    strip_boilerplate: bool = True
    """Ignore footers and quoted replies that many texts repeat, unless most rows have a label."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """Of the cross-validation; by default 10, or 5 with over 2,000 labels."""
    max_terms: Count = MAX_TERMS
    """The model knows at most this many words, pairs and character n-grams, of each kind."""

    def source(self) -> TextSource:
        first: Any = {"text_column": self.text_column[0], "label_column": self.label_column[0]}
        return replace(super().source(), **first)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "check"}


TINY = Config(folds=2, max_terms=40)
Model = StoredClassifier


def run(config: Config) -> Result:
    """Label the texts, or go on doing so, and write the run folder; or only check the keywords."""
    # Training is imported here, so that --predict starts without it.
    from wordlab.experiments.harness.launch import launch
    from wordlab.research.tasks.labelling.pipeline import read_task, train

    return _check(config) if config.check else launch(config, read_task, train)


def _check(config: Config) -> Result:
    from wordlab.research.tasks.labelling.keyword_classifier.pipeline import check_keywords
    from wordlab.research.tasks.labelling.pipeline import read_keyword_corpus

    folder = RunFolder(config.out or default_folder(config))
    folder.require_free_or_run()
    with terminal.notes():
        corpus = read_keyword_corpus(config)
    metrics, text = check_keywords(corpus, folder.path / f"{SUGGESTED}keywords")
    return {"status": "checked", "metrics": metrics, "text": text, "out": str(folder.path)}
