"""Keywords, gensim's doc2vec and scikit-learn's label spreading: `TABLE KEYWORD_FILE`."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from gensim.models.doc2vec import Doc2Vec, TaggedDocument
from gensim.utils import simple_preprocess
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading


def main(table: str, keyword_file: str) -> None:
    frame, keywords = pd.read_csv(table), json.loads(Path(keyword_file).read_bytes())
    texts = list(map(simple_preprocess, frame["text"]))
    counts = np.array([[sum(map(t.count, listed)) for listed in keywords.values()] for t in texts])
    leaders = counts == counts.max(axis=1, keepdims=True)
    votes = np.where(leaders.sum(axis=1) == 1, leaders.argmax(axis=1), -1)

    tagged = [TaggedDocument(words, [row]) for row, words in enumerate(texts)]
    model = Doc2Vec(tagged, dm=0, vector_size=100, min_count=2, epochs=10, workers=2)
    spreading = LabelSpreading("knn", n_neighbors=20, alpha=0.8, max_iter=1000, n_jobs=-1)
    labels = spreading.fit(normalize(model.dv.vectors), votes).transduction_
    print(json.dumps({"accuracy": np.mean(np.array(list(keywords))[labels] == frame["label"])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
