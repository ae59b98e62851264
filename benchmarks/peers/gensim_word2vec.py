"""gensim's word2vec on a file of tokenised lines: `CORPUS MODEL VECTORS_TO_WRITE`."""

import json
import os
import sys
import time

from gensim.models import Word2Vec
from gensim.test.utils import datapath


def main(corpus: str, name: str, vectors: str) -> None:
    started = time.perf_counter()
    model = Word2Vec(
        sg=name == "skipgram", vector_size=100, window=5, negative=5, min_count=5, sample=1e-3,
        workers=os.cpu_count(),
    )  # fmt: skip
    model.build_vocab(corpus_file=corpus)
    read = time.perf_counter()
    model.train(corpus_file=corpus, total_words=model.corpus_total_words, epochs=3)
    speed = 3 * model.corpus_total_words / (time.perf_counter() - read)
    model.wv.save_word2vec_format(vectors)
    unscored = time.perf_counter() - started
    analogy, _ = model.wv.evaluate_word_analogies(datapath("questions-words.txt"), 30_000)
    wordsim = model.wv.evaluate_word_pairs(datapath("wordsim353.tsv"))[1][0]
    metrics = {"analogy": analogy, "wordsim353": wordsim, "words_per_second": speed}
    print(json.dumps({"metrics": metrics, "unscored_seconds": unscored}))


if __name__ == "__main__":
    main(*sys.argv[1:])
