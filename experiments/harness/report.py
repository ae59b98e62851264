"""The parts of `report.html` that every experiment has."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from wordlab.experiments.harness.folder import RunFolder
from wordlab.research.reporting.page import Code, Grid, Section, write_page
from wordlab.research.runs.config import RunConfig, flag


def command(config: RunConfig) -> str:
    words = ["python", "launch.py", "--experiment", config.experiment]
    for name, value in config.chosen().items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *map(str, value if isinstance(value, tuple) else [value])]
    return shlex.join(words)


def write_report(
    folder: RunFolder,
    config: RunConfig,
    result: Mapping[str, Any],
    sections: Sequence[Section],
    notes: Sequence[str],
) -> None:
    """The experiment's first section, any warnings, its other sections, and how to repeat it."""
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
        page.append(Section("By seed", [Grid([*swept, "Seed", *names], rows)]))

    saved, seconds = folder.config(), result["seconds"]
    versions = ", ".join(f"{name} {number}" for name, number in saved["versions"].items())
    kinds = Counter(saved["devices"]).items()
    devices = ", ".join(f"{count} × {kind}" if count > 1 else kind for kind, count in kinds)
    settings = [f"{flag(k)} {v}" for k, v in config.settings().items() if k != "pinned"]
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
