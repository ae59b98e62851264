"""A feature-based CRF: `crfsuite.py SPLITS.json`, scored by seqeval.

It has the features of sklearn-crfsuite's tutorial but for the parts of speech, and adds prefixes,
word shapes and a second neighbour on each side. The penalties are chosen on the validation
sentences. Where those were drawn from the training file, it is then fitted again with them.
"""

import itertools
import json
import re
import sys
from pathlib import Path
from typing import Any

from seqeval.metrics import f1_score
from sklearn_crfsuite import CRF

PENALTIES = [(0.1, 0.1), (0.01, 0.01), (0.0, 0.1)]


def shape(word: str) -> str:
    marks = re.sub(r"\d", "0", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", word)))
    return "".join(mark for mark, _ in itertools.groupby(marks))


def features(words: list[str], index: int) -> dict[str, Any]:
    word = words[index].lower()
    found: dict[str, Any] = {"bias": 1.0, "digits": word.isdigit()}
    for size in (1, 2, 3, 4):
        found |= {f"prefix{size}": word[:size], f"suffix{size}": word[-size:]}
    for offset in (-2, -1, 0, 1, 2):
        if 0 <= index + offset < len(words):
            other = words[index + offset]
            found |= {f"{offset}word": other.lower(), f"{offset}shape": shape(other)}
            found |= {f"{offset}title": other.istitle(), f"{offset}upper": other.isupper()}
        else:
            found[f"{offset}edge"] = True
    return found


def main(path: str) -> None:
    given = json.loads(Path(path).read_bytes())
    x, y = {}, {}
    for split in ("train", "validation", "test"):
        x[split] = [[features(words, i) for i in range(len(words))] for words, _ in given[split]]
        y[split] = [tags for _, tags in given[split]]

    def fit(penalties: tuple[float, float], *splits: str) -> CRF:
        model = CRF(
            c1=penalties[0], c2=penalties[1], max_iterations=100, all_possible_transitions=True
        )
        return model.fit(*([row for s in splits for row in part[s]] for part in (x, y)))

    def f1(model: CRF, split: str) -> float:
        return f1_score(y[split], [list(tags) for tags in model.predict(x[split])])

    models = {penalties: fit(penalties, "train") for penalties in PENALTIES}
    scores = {penalties: f1(model, "validation") for penalties, model in models.items()}
    best = max(scores, key=scores.__getitem__)
    model = fit(best, "train", "validation") if given["refit"] else models[best]
    print(json.dumps({"validation_f1": scores[best], "test_f1": f1(model, "test")}))


if __name__ == "__main__":
    main(sys.argv[1])
