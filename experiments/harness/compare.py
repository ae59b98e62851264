"""Several runs in one table, with their curves overlaid."""

from collections.abc import Sequence
from pathlib import Path

from wordlab.experiments.harness.ablation import SUFFIXES, Ablation, Variant
from wordlab.experiments.harness.folder import RunFolder
from wordlab.research.reporting.page import Grid, Section, write_page
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.config import flag
from wordlab.research.train.history import read_history


def compare(runs: Sequence[str], output: Path) -> Grid:
    """Write a page or an ablation table. Return the settings that differ, the metrics and times."""
    folders = [RunFolder(run) for run in runs]
    configs = [folder.config() for folder in folders]
    results = [folder.result() or {"status": "unfinished"} for folder in folders]
    settings = [config["settings"] for config in configs]
    differing = [
        name
        for name, first in settings[0].items()
        if all(name in run for run in settings) and any(run[name] != first for run in settings)
    ]
    metrics = dict.fromkeys(name for result in results for name in result.get("metrics", {}))
    rows = [
        ["experiment", *(config["experiment"] for config in configs)],
        ["status", *(result["status"] for result in results)],
        *([flag(name), *(str(run[name]) for run in settings)] for name in differing),
        *([name, *(r.get("metrics", {}).get(name) for r in results)] for name in metrics),
        ["training seconds", *(result.get("seconds", {}).get("train") for result in results)],
    ]
    grid = Grid(["", *runs], rows)
    members = [(folder.best().result() or {}).get("members", []) for folder in folders]
    ablation = Ablation(list(map(Variant, [{"Run": run} for run in runs], members)))
    if output.suffix.lower() in SUFFIXES:
        ablation.write(output)
        return grid

    histories = [read_history(folder.best().path) for folder in folders]
    recorded = {name for history in histories for record in history for name in record}
    pictures = []
    for name in sorted(recorded - {"step", "seed", "stage", "settings"}):
        lines = {run[-40:]: series(h, name) for run, h in zip(runs, histories, strict=True)}
        drawn = {run: line for run, line in lines.items() if line}
        pictures.append(curves(drawn, name, name.replace("_", " ").capitalize()))
    sections = [Section("Results", [grid]), Section("Curves", pictures)]
    if all(len(seeds) > 1 for seeds in members):
        sections.insert(1, ablation.section())
    write_page(output, "Comparison", f"wordlab · {len(runs)} runs", sections)
    return grid
