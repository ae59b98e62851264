"""The three encoders on TREC and SST-2: the mean of three seeds, beside TF-IDF + SVM.

Further flags, such as `--vectors RUN`, go to every run.
"""

import argparse

from benchmarks.launching import wordlab


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["trec", "sst2"])
    parser.add_argument("--model", nargs="+", default=["cnn", "lstm", "gru"])
    args, flags = parser.parse_known_args()
    print("| Data | Model | Validation | Test | Test by seed | SVM | Seconds, all seeds | GB |")
    for data, model in ((data, model) for data in args.data for model in args.model):
        words = "--data", data, "--model", model, "--seeds", 3, "--members", "turns"
        run = wordlab("text_classifier", *words, *flags)
        means = run.result["metrics"]
        seeds = ", ".join(f"{m['metrics']['test_accuracy']:.3f}" for m in run.result["members"])
        print(
            f"| {data} | {model} | {means['validation_accuracy']:.3f}"
            f" | {means['test_accuracy']:.3f} | {seeds} | {means['svm_test_accuracy']:.3f}"
            f" | {run.seconds:.0f} | {run.gigabytes:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
