"""Label spreading beside scikit-learn: `python -m benchmarks.label_spreading [PART ...]`.

speed      100,000 points in blobs, beside scikit-learn, with exact and approximate neighbours
million    the same with 1,000,000 points: time and peak memory, without scikit-learn
agreement  the largest difference from scikit-learn's distributions on one shared graph
imdb       the default graph beside the exact one, on 50,000 reviews
digits     the three methods with 1, 5 and 20 labels a class
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn import datasets, semi_supervised
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from benchmarks.launching import peer, processor, wordlab
from wordlab.research.algorithms.graphs import Kernel
from wordlab.research.algorithms.neighbors import nearest
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.tasks.spreading.estimators import (
    LabelPropagation,
    LabelSpreading,
    PoissonLearning,
)
from wordlab.research.tasks.spreading.points import PointSource


def _hidden(truth: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
    kept = np.random.default_rng(seed).permutation(len(truth)) < share * len(truth)
    return np.where(kept, truth, -1)


def _accuracy(guess: np.ndarray, given: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean((guess == truth)[given < 0]))


def _blobs(rows: int) -> dict[str, Any]:
    x, truth = datasets.make_blobs(rows, 64, centers=10, cluster_std=12, random_state=0)
    return {"x": x, "y": _hidden(truth, 0.01), "truth": truth}


@contextmanager
def _blobs_file(rows: int) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "blobs.npz"), **_blobs(rows))
        yield path


def _launched(path: Path, *flags: str) -> float:
    """Run the experiment in a new process; give its seconds of compiling and training."""
    result, whole, peak = wordlab(
        "label_spreading", "--data", path, "--truth-column", "truth", *flags
    )
    seconds = result["seconds"]
    print(
        f"wordlab: accuracy {result['metrics']['accuracy']:.4f}, {seconds['compile']:.2f} s compile"
        f" + {seconds['train']:.2f} s train, {whole:.1f} s in all, peak {peak:.2f} GB"
    )
    return seconds["compile"] + seconds["train"]


def speed() -> None:
    print(processor())
    with _blobs_file(100_000) as path:
        for search in ("exact", "faiss"):
            ours = _launched(path, "--search", search)
            theirs, whole, _ = peer("sklearn_spreading", path, search)
            print(
                f"scikit-learn: accuracy {theirs['accuracy']:.4f}, {theirs['seconds']:.2f} s,"
                f" {whole:.1f} s in all\n{search}: wordlab is {theirs['seconds'] / ours:.2f} times"
                " as fast"
            )


def million() -> None:
    with _blobs_file(100_000) as small, _blobs_file(1_000_000) as large:
        print(f"Ten times the points take {_launched(large) / _launched(small):.1f} times as long")


def agreement() -> None:
    digits = PointSource("digits").labelled().hiding_all_but(5, 0)
    graph = Kernel().graph(digits.x).astype(float)
    for ours, extra in ((LabelSpreading, {"alpha": 0.9}), (LabelPropagation, {})):
        theirs = getattr(semi_supervised, ours.__name__)
        a, b = (
            model.fit(digits.x, digits.given).label_distributions_
            for model in (
                ours(lambda *_: graph),
                theirs(lambda *_: graph.toarray(), tol=1e-6, max_iter=100_000, **extra),
            )
        )
        print(f"{ours.__name__}: the largest difference is {np.abs(a - b).max():.1e}")


def imdb() -> None:
    reviews = [document for document in TextSource("imdb").documents() if document.label]
    counts = TfidfVectorizer(sublinear_tf=True, min_df=5, dtype=np.float32)
    x = counts.fit_transform(review.text for review in reviews)
    x = normalize(TruncatedSVD(100, random_state=0).fit_transform(x))
    truth = np.array([review.label == "positive" for review in reviews], int)

    sample = np.random.default_rng(0).permutation(len(x))[:5000]
    found, exact = nearest(x, x, 11).ids[sample, 1:], nearest(x, x[sample], 11, "exact").ids[:, 1:]
    recall = (exact[:, :, None] == found[:, None, :]).any(axis=2).mean()
    print(f"Recall of the 10 nearest neighbours, on 5,000 reviews: {recall:.3f}")
    for kernel in (Kernel(), Kernel(search="exact")):
        graph = kernel.graph(x)
        model = LabelSpreading(lambda *_, graph=graph: graph)
        for share in (0.01, 0.1):
            draws = [_hidden(truth, share, seed) for seed in range(3)]
            scores = [_accuracy(model.fit(x, y).transduction_, y, truth) for y in draws]
            print(f"{kernel.search} graph, {share:.0%} labelled: {np.mean(scores):.4f}, 3 draws")


def digits() -> None:
    whole = PointSource("digits").labelled()
    graph = Kernel().graph(whole.x)
    print("Accuracy ± deviation over 20 draws, with 1, 5 and 20 labels a class")
    for estimator in (LabelSpreading, LabelPropagation, PoissonLearning):
        model, cells = estimator(lambda *_: graph), []
        for count in (1, 5, 20):
            draws = [whole.hiding_all_but(count, seed).given for seed in range(20)]
            scores = [_accuracy(model.fit(whole.x, y).transduction_, y, whole.given) for y in draws]
            cells.append(f"{np.mean(scores):.3f} ± {np.std(scores):.3f}")
        print(f"{estimator.__name__:18}{'   '.join(cells)}")


def main() -> None:
    parts = {part.__name__: part for part in (speed, million, agreement, imdb, digits)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["speed"], metavar="PART")
    names = parser.parse_args().parts
    if unknown := set(names) - parts.keys():
        parser.error(f"{unknown.pop()} is not one of {', '.join(parts)}")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
