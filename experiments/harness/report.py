"""The parts of `report.html` that every experiment has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wordlab.experiments.harness.ablation import Variant, seed_mean
from wordlab.experiments.harness.folder import RunFolder
from wordlab.research.reporting.page import Code, Grid, Section, write_page
from wordlab.research.reporting.plots import curves, series
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.presets import as_flags
from wordlab.research.train.history import read_history


def command(config: RunConfig) -> str:
    chosen = {name: getattr(config, name) for name in config.chosen()}
    return f"python launch.py {as_flags({'experiment': config.experiment_to_type(), **chosen})}"


def default_sections(folder: Path, metrics: Mapping[str, float]) -> list[Section]:
    """The metrics, and a picture for each that the history has."""
    history = read_history(folder)
    recorded = {name for record in history for name in record} - {"step", "seed", "stage"}
    pictures = []
    for name in sorted({name.removeprefix("validation_") for name in recorded}):
        lines = {"training": name, "validation": f"validation_{name}"}
        drawn = {k: series(history, metric) for k, metric in lines.items() if metric in recorded}
        pictures.append(curves(drawn, name, name.replace("_", " ").capitalize()))
    return [
        Section("Result", [Grid(["Metric", "Value"], list(metrics.items()))]),
        Section("Training", pictures),
    ]


def write_report(
    folder: RunFolder,
    config: RunConfig,
    result: Mapping[str, Any],
    sections: Sequence[Section],
    notes: Sequence[str],
) -> None:
    """The experiment's first section, any warnings, its other sections, and how to repeat it."""
    sections = sections or default_sections(folder.path, result["metrics"])
    page = [*sections[:1], *([Section("Notes", notes)] if notes else []), *sections[1:]]
    if len(members := result["members"]) > 1:
        swept, names = list(members[0]["settings"]), list(result["metrics"])
        rows = [
            [
                *map(str, member["settings"].values()),
                f"{member['seed']}{' (failed)' * (member['status'] == 'failed')}",
                *map(member["metrics"].get, names),
            ]
            for member in members
        ]
        grids = [Grid([*swept, "Seed", *names], rows)]
        if not swept:
            means = [(n, seed_mean(list(Variant({}, members).scores(n).values()))) for n in names]
            columns = ["Metric", "Mean, ± half its 95% t interval"]
            grids.append(Grid(columns, [(name, mean.text()) for name, mean in means]))
        page.append(Section("By seed", grids))

    saved, seconds = folder.config(), result["seconds"]
    versions = ", ".join(f"{name} {number}" for name, number in saved["versions"].items())
    kinds = Counter(saved["devices"]).items()
    devices = ", ".join(f"{count} × {kind}" if count > 1 else kind for kind, count in kinds)
    settings = [f"{k}={v}" for k, v in config.settings().items() if k != "pinned"]
    repeat = [
        Code(command(config)),
        f"Every setting, as --config config.json restores it: {', '.join(settings)}.",
        f"Started on {devices}, with {versions}.",
    ]
    subtitle = (
        f"wordlab · {result['step']:,} steps · {seconds['train']:.1f} s training,"
        f" {seconds['compile']:.1f} s compiling, {seconds['total']:.1f} s in all"
    )
    page.append(Section("Repeat this run", repeat))  # type: ignore[arg-type]
    write_page(folder.path / "report.html", config.experiment, subtitle, page)
