"""What a run keeps of its training texts, for comparing new ones with them."""

import numpy as np
import pandas as pd

from wordlab.research.algorithms.vectors import Vectors
from wordlab.research.data.text.spelling import plain
from wordlab.research.errors import InputError
from wordlab.research.runs.stored import StoredRun
from wordlab.research.tasks.labelling.config import ClassifierConfig
from wordlab.research.tasks.labelling.features.encoder import SentenceEncoder
from wordlab.research.tasks.labelling.learning.validation import Validation
from wordlab.research.tasks.labelling.model.classifier import Classifier
from wordlab.research.tasks.labelling.monitoring.subjects import Subject, new_subjects
from wordlab.research.tasks.labelling.review.worklist import WORKLIST, read_worklist


class Baseline:
    """A run's training texts."""

    def __init__(self, run: StoredRun[ClassifierConfig], classifier: Classifier) -> None:
        if not (run.folder / WORKLIST).exists():
            raise InputError(
                f"New subjects are found by comparing with the training texts, and {run.folder}"
                " has none, as no export does. Load the whole run that it came from."
            )
        self._run, self._classifier = run, classifier
        self._texts = read_worklist(run.folder).drop_columns(["id", "reasons"]).to_pydict()
        stored = (run.folder / (name := f"validation_{run.config.seed}.npz")).exists()
        self._validation = found = Validation.restore(run.arrays(name)) if stored else None
        guessed = classifier.featurizer.keywords or classifier.featurizer.described is not None
        self.self_taught = bool(guessed and (not found or found.method_share[-1] > 0.5))
        """Whether it mostly learnt its own guesses, so that it is surer of any training text."""

    def _encode(self, old: list[str], new: list[str]) -> Vectors:
        from wordlab.research.tasks.pretrained.cache import cached_vectors  # imports JAX

        assert isinstance(encoder := self._classifier.featurizer.embedding, SentenceEncoder)
        return np.r_[cached_vectors(encoder.reader, old), encoder(new).vectors]

    def subjects(self, texts: list[str]) -> list[Subject]:
        strip, embedding = self._classifier.boilerplate.strip, self._classifier.featurizer.embedding
        classes = np.unique([best[0] for best in self._texts["suggested"]], return_inverse=True)[1]
        old, new = list(map(strip, self._texts["text"])), list(map(strip, texts))
        encode = self._encode if isinstance(embedding, SentenceEncoder) else None
        return new_subjects(old, classes, new, encode)

    def predictions(self, threshold: float) -> pd.DataFrame:
        """Each text's `rows`, its `labels` and `confidence` as the run gave them, and its
        `held_out_labels` and `held_out_confidence`. Labels are None where it is held back.

        The two differ for a labelled text, and neither is how the model treats a new one. The run
        knows it by heart, while a fold's model had fewer labels, and none of related texts. So new
        texts are expected between the two. A labelled text that no fold held out is left out.
        """
        classifier, texts = self._classifier, self._texts
        labels, confidence = list(map(tuple, texts["predicted"])), np.array(texts["confidence"])

        def columns(prefix: str) -> pd.DataFrame:
            sure = (confidence >= max(threshold, classifier.threshold)) & (confidence > 0)
            sure &= [bool(names) or classifier.featurizer.multi_label for names in labels]
            both = {"labels": pd.Series(labels).where(sure), "confidence": confidence.copy()}
            return pd.DataFrame(both).add_prefix(prefix)

        frame = columns("").assign(rows=list(map(len, texts["rows"])))
        kept = np.array([given is None for given in texts["given"]])
        if validation := self._validation:
            keys = np.array([plain(classifier.boilerplate.strip(x)) for x in texts["text"]], object)
            held = np.argsort(keys)[validation.rows]
            kept[held], confidence[held] = True, validation.confidence
            for text, chosen in zip(held, validation.predicted, strict=True):
                labels[text] = tuple(classifier.classes[n] for n in np.flatnonzero(chosen))
        return frame.join(columns("held_out_"))[kept & (frame["rows"] > 0)]
