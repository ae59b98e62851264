"""The tagger on WNUT-17 and UNER, beside a feature-based CRF.

`scratch` downloads no model. `bert` fine-tunes bert-base-cased on WNUT-17. `news` times the
defaults on 15,000 sentences of AG News, whose runs of capitals stand in for entities. Further
flags, such as `--seeds 3`, go to every run of wordlab.
"""

import argparse
import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

from benchmarks.launching import Measured, peer, wordlab
from wordlab.experiments.tagger import Config
from wordlab.research.data.datasets.sources import TextSource
from wordlab.research.data.text.spans import word_offsets
from wordlab.research.tasks.tagging.schemes import write_tags


def crfsuite(data: str, scratch: Path) -> Measured:
    """On wordlab's own splits. UNER has no validation file, so there it learns from both parts."""
    corpus = Config(data=data).corpus()
    splits = {
        name: [
            (words, write_tags(found, len(words), "IOB2")) for words, found in getattr(corpus, name)
        ]
        for name in ("train", "validation", "test")
    }
    (scratch / "splits.json").write_text(json.dumps({**splits, "refit": data == "uner"}))
    return peer("crfsuite", scratch / "splits.json")


def news(scratch: Path) -> Path:
    """As many training sentences as CoNLL-2003 has, with validation and test files."""
    texts = (document.text for document in TextSource("ag_news").documents())
    sentences = (x for text in texts for x in re.split(r"\n|(?<=[a-z]\.) (?=[A-Z])", text))
    (folder := scratch / "news").mkdir()
    for name, count in (("train", 15_000), ("dev", 1_500), ("test", 1_500)):
        lines = []
        for sentence in islice(sentences, count):
            label = ""
            for word in (sentence[start:end] for start, end in word_offsets(sentence)):
                if not word[0].isupper():
                    tag, label = "O", ""
                elif label:
                    tag = f"I-{label}"
                else:
                    tag = "B-" + (label := "ABCD"[crc32(word.encode()) % 4])
                lines.append(f"{word}\t{tag}\n")
            lines.append("\n")
        (folder / f"{name}.conll").write_text("".join(lines))
    return folder


def show(data: str, model: str, run: Measured) -> None:
    metrics = run.result.get("metrics", run.result)
    print(
        f"| {data} | {model} | {metrics['validation_f1']:.3f} | {metrics['test_f1']:.3f}"
        f" | {run.seconds:.0f} | {run.gigabytes:.1f} |",
        flush=True,
    )


def compare(case: str, flags: Sequence[str], scratch: Path) -> None:
    print("| Data | Model | Validation F1 | Test F1 | Seconds | GB |")
    for data in ("wnut17", "uner") if case == "scratch" else ():
        show(data, "BiLSTM + CRF", wordlab("tagger", "--data", data, *flags))
        show(data, "sklearn-crfsuite", crfsuite(data, scratch))
    if case == "news":
        show("news", "BiLSTM + CRF", wordlab("tagger", "--data", news(scratch), *flags))
    if case == "bert":
        name = "google-bert/bert-base-cased"
        show("wnut17", name, wordlab("tagger", "--data", "wnut17", "--encoder", name, *flags))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="scratch", choices=["scratch", "news", "bert"])
    args, flags = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        compare(args.case, flags, Path(scratch))


if __name__ == "__main__":
    main()
