"""gensim's FastText on a file of tokenised lines: `CORPUS MODEL WORKERS RARE_WORDS`."""

import json
import sys
import time
from pathlib import Path

from gensim.models import FastText
from gensim.test.utils import datapath
from scipy.stats import spearmanr


def main(corpus: str, name: str, workers: str, rare_words: str) -> None:
    model = FastText(
        sg=name == "skipgram", vector_size=100, window=5, negative=5, min_count=5, sample=1e-3,
        min_n=3, max_n=6, bucket=2_000_000, workers=int(workers),
    )  # fmt: skip
    model.build_vocab(corpus_file=corpus)
    started = time.perf_counter()
    model.train(corpus_file=corpus, total_words=model.corpus_total_words, epochs=3)
    speed = 3 * model.corpus_total_words / (time.perf_counter() - started)
    analogy, _ = model.wv.evaluate_word_analogies(datapath("questions-words.txt"), 30_000)
    pairs = [line.lower().split() for line in Path(rare_words).read_text("utf-8").splitlines()]
    cosines = [model.wv.similarity(first, second) for first, second, _ in pairs]
    rare = spearmanr(cosines, [float(rating) for *_, rating in pairs]).statistic
    metrics = {"analogy": analogy, "rare_words": rare, "words_per_second": speed}
    print(json.dumps({"metrics": metrics}))


if __name__ == "__main__":
    main(*sys.argv[1:])
