"""The one training loop. It never asks which algorithm it runs.

A resume is exact because a batch depends only on the seed and the step, every random key is
folded from the step, and logs, evaluations and checkpoints fall on absolute step numbers.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from wordlab.research.train.ensemble import Ensemble
from wordlab.research.train.history import Record
from wordlab.research.train.job import Fitted


@dataclass(frozen=True)
class Control:
    """When training pauses, and who watches it. None of it changes the result."""

    stop_after: int | None = None
    should_pause: Callable[[], bool] = lambda: False
    on_progress: Callable[[int, Sequence[Record]], None] = lambda step, history: None
    on_save: Callable[[Callable[[], None]], object] = lambda wait: None
    """Called at each checkpoint, with a function that waits until that is on disk."""


def train(ensemble: Ensemble, control: Control) -> list[Fitted]:
    """Train from the newest checkpoint, if there is one, to the end or to a pause."""
    steps = ensemble.settings.steps
    evaluate_every, log_every, save_every = periods = ensemble.settings.periods
    end = steps if control.stop_after is None else min(steps, control.stop_after)

    with closing(ensemble):
        ensemble.restore()
        while not ensemble.finished:
            step = ensemble.step
            if step >= end or control.should_pause():
                break
            control.on_progress(step, ensemble.history)

            next_event = min((step // every + 1) * every for every in periods)
            step = ensemble.advance(step, until=min(next_event, end))

            evaluating = step % evaluate_every == 0 or step == steps
            if evaluating:
                ensemble.evaluate(step)
            if evaluating or step % log_every == 0:
                ensemble.log()
            if step % save_every == 0:
                ensemble.save()
                control.on_save(ensemble.wait)
            ensemble.report()
        ensemble.save()

    control.on_progress(ensemble.step, ensemble.history)
    return ensemble.results()
