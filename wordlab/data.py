"""Texts from any source of the command line, and their tokens. See docs/data.md."""

from wordlab.research.data.text.subwords import Subwords
from wordlab.research.data.text.vocabulary import Vocabulary
from wordlab.research.tasks.loading.dataset import DataSplit, Splits
from wordlab.research.tasks.loading.load import load

__all__ = ["DataSplit", "Splits", "Subwords", "Vocabulary", "load"]
