"""Learn word vectors from plain text, with skip-gram or CBOW.

    python launch.py --experiment word2vec --data corpus.txt --out runs/words

docs/word2vec.md has the guide and the method.
"""

from dataclasses import dataclass

from wordlab.experiments.harness.launch import launch
from wordlab.experiments.harness.predict import stored_run
from wordlab.research.files import user_path
from wordlab.research.runs.run import Result
from wordlab.research.tasks.embeddings.word2vec.config import Word2VecConfig
from wordlab.research.tasks.embeddings.word2vec.model import Word2VecModel
from wordlab.research.tasks.embeddings.word2vec.pipeline import Word2VecInputs, read, train


@dataclass(frozen=True, kw_only=True)
class Config(Word2VecConfig):
    data: str = "wikipedia"
    """A file (.txt: a document a line), a folder, a built-in or benchmark name, or tfds:NAME."""


TINY = Config(data="wikipedia_topics", vector_size=4, min_count=20, epochs=2)

Model = Word2VecModel


def run(config: Config) -> Result:
    """Train, or go on training, and write the run folder."""
    return launch(config, _read, train)


def _read(config: Config) -> Word2VecInputs:
    is_run = config.vectors and user_path(config.vectors).is_dir()
    return read(config, stored_run(str(config.vectors)) if is_run else None)
