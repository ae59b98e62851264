"""Every kind of attention, and none, on one short budget: Multi30k, German to English.

Further flags go to every run.
"""

import argparse

from benchmarks.launching import wordlab
from wordlab.research.models.attention import SCORES, WINDOWS

BUDGET = (
    "--data multi30k --width 128 --vocabulary-size 4000 --max-length 32 --steps 1000"
    " --warmup-steps 100 --learning-rate 0.01 --dropout 0.1 --average-steps 50 --beam-size 1"
)


def main() -> None:
    scores = ["none", *SCORES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attention", nargs="+", choices=scores, default=scores)
    args, flags = parser.parse_known_args()
    print("Validation BLEU and test_bleu_lower_tok\n| Score |", *(f"{w} |" for w in WINDOWS))
    for score in args.attention:
        cells = []
        for window in ["global"] if score == "none" else WINDOWS:
            kind = ("--attention", score, "--window", window)
            metrics = wordlab("seq2seq", *BUDGET.split(), *kind, *flags).result["metrics"]
            cells.append(f"{metrics['validation_bleu']:.1f}, {metrics['test_bleu_lower_tok']:.1f}")
        print("|", " | ".join([score, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
