"""`--predict` on many rows: its speed and peak memory, and what workers add.

The model is a `classifier` run on AG News, without an encoder. Each row joins the start of one of
its texts to the end of another, so hardly any repeat. Times are those of the whole command.
"""

import argparse
import filecmp
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.classifier_cases import CASES
from benchmarks.launching import measure, processor, wordlab
from wordlab.research.data.io.column_types import ColumnType
from wordlab.research.data.io.outputs import write_table
from wordlab.research.data.io.tables import Table

LABELS = 2000


def write_rows(path: Path, texts: list[str], count: int, words: int) -> None:
    def rows() -> Iterator[list[object]]:
        rng, split = np.random.default_rng(0), [text.split() * (1 + words // 40) for text in texts]
        for number in range(count):
            one, other = (split[x] for x in rng.integers(len(split), size=2))
            yield [number, " ".join(one[: words // 2] + other[-words // 2 :])]

    write_table(path, Table("", ["id", "text"], rows()), [ColumnType(arrow="int64"), ColumnType()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["memory", "workers"])
    parser.add_argument("--rows", type=int, help="by default 5,000,000, or 1,000,000 for workers")
    parser.add_argument("--formats", nargs="+", default=["csv"], help="csv, jsonl or parquet")
    parser.add_argument("--words", type=int, default=24, help="in a row")
    args = parser.parse_args()
    most = args.rows or (5_000_000 if args.part == "memory" else 1_000_000)
    sizes, counts = ([most // 10, most], [0]) if args.part == "memory" else ([most], [0, 1, 2])
    texts, labels = CASES["ag_news"]()[0]
    print(processor())
    with TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data.csv"), Path(scratch, "run")
        rows = map(list, zip(texts[:LABELS], map(str, labels), strict=False))
        write_table(data, Table("", ["text", "label"], rows))
        wordlab("classifier", "--data", data, out=run)
        for kind in args.formats:
            for size in sizes:
                write_rows(source := Path(scratch, f"in.{kind}"), texts, size, args.words)
                for count in counts:
                    output = Path(scratch, f"{count}.{kind}")
                    flags: list[object] = ["--input", source, "--output", output]
                    flags += ["--workers", count] if count else []
                    _, seconds, gigabytes = measure("launch.py", "--predict", run, *flags)
                    same = filecmp.cmp(output, output.with_stem("0"), shallow=False)
                    print(
                        f"{kind}, {size:,} rows, {count or 'no'} worker(s): {size / seconds:,.0f}"
                        f" rows a second, {gigabytes:.2f} GB in the largest process"
                        + ("" if same else ", ANOTHER OUTPUT")
                    )


if __name__ == "__main__":
    main()
