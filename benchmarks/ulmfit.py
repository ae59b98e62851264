"""ULMFiT on IMDb with 500 labels, three samples of them, and the first without each technique.

The runs are kept in --out, so the same command goes on where it stopped.
"""

import argparse
from pathlib import Path

from benchmarks.launching import wordlab

TECHNIQUES = ("discriminative", "slanted", "unfreezing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/ulmfit-imdb")
    out = parser.parse_args().out.resolve()
    reuse = "--language-model", out / "all", "--tune-epochs", 0, "--no-scratch"
    variants = {"all": ("--seeds", 3)} | {
        f"no-{name}": (*reuse, f"--no-{name}") for name in TECHNIQUES
    }
    for name, flags in variants.items():
        run = wordlab("ulmfit", "--data", "imdb", "--labels", 500, *flags, out=out / name)
        means = ", ".join(f"{k} {v:.3f}" for k, v in run.result["metrics"].items())
        seeds = ", ".join(f"{m['metrics']['test_accuracy']:.3f}" for m in run.result["members"])
        print(f"{name}: {means}; by seed {seeds}; {run.gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
