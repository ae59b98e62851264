"""What an experiment of your own is made of. See docs/new_experiment.md."""

from wordlab.experiments.harness.launch import launch
from wordlab.research.reporting.page import Grid, Section
from wordlab.research.reporting.plots import curves, plot, series
from wordlab.research.runs.config import RunConfig
from wordlab.research.runs.labelled import LabelledConfig
from wordlab.research.runs.requests import Request, TextRequest
from wordlab.research.runs.run import Outcome, Run
from wordlab.research.runs.stored import StoredRun

__all__ = [
    "Grid",
    "LabelledConfig",
    "Outcome",
    "Request",
    "Run",
    "RunConfig",
    "Section",
    "StoredRun",
    "TextRequest",
    "curves",
    "launch",
    "plot",
    "series",
]
