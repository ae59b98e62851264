"""The one training loop. It never asks which algorithm it runs.

A resume is exact because a batch depends only on the seed and the step, every random key is
folded from the step, and logs, evaluations and checkpoints fall on absolute step numbers.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from jaxtyping import PyTree

from wordlab.research.train.history import Record
from wordlab.research.train.job import Fitted, Job
from wordlab.research.train.members import Member, Members, shapes, stack
from wordlab.research.train.sharding import Placement
from wordlab.research.train.tracing import vmap_width
from wordlab.research.train.tracker import MetricQueue, Tracker, load_checkpoints


@dataclass(frozen=True)
class Control:
    """Who watches the training, and when it pauses. None of it changes the result."""

    stop_after: int | None = None
    should_pause: Callable[[], bool] = lambda: False
    on_progress: Callable[[int, Sequence[Record]], None] = lambda step, history: None
    on_save: Callable[[], object] = lambda: None


def train(
    jobs: Sequence[Job], placement: Placement, control: Control, width: int | None = None
) -> list[Fitted]:
    """Train a member for each seed of each job, `width` of them to a `vmap`.

    Only a sweep gives several jobs. They differ in nothing but their arrays and stopping rules.
    """
    algorithm, settings = jobs[0].algorithm, jobs[0].settings
    evaluate_every, log_every, save_every = settings.periods
    end = settings.steps if control.stop_after is None else min(settings.steps, control.stop_after)
    chunk, width = placement.chunk(settings.chunk), width or vmap_width(jobs[0], placement)
    everyone = [Member(seed, job.settings.hyper, job.fixed) for job in jobs for seed in job.seeds]
    members = Members(algorithm, everyone, chunk, width, placement)
    metrics = MetricQueue()

    with ExitStack() as files:
        # Restore each job's newest checkpoint, or else initialise its weights.
        trackers: list[Tracker] = []
        for job in jobs:
            first = trackers[-1].indices.stop if trackers else 0
            tracker = Tracker(job, members, first, save_in_background=placement.accelerated)
            trackers.append(files.enter_context(tracker))
        if any(tracker.restored is None for tracker in trackers):
            members.start()
        owners = [tracker for tracker in trackers for _ in tracker.indices]

        while unfinished := [tracker for tracker in trackers if not tracker.finished]:
            # After a kill between two jobs' checkpoints, one is ahead. It waits for the other.
            step = min(tracker.step for tracker in unfinished)
            running = [tracker for tracker in unfinished if tracker.step == step]
            if step >= end or control.should_pause():
                break
            load_checkpoints(running, trackers, members)
            control.on_progress(step, running[0].history)
            live = {n: owners[n] for tracker in running for n in tracker.live}
            groups = {g: group for g, group in enumerate(members.groups) if live.keys() & group}

            # Step, as far as the next event. The device works on while the host builds a batch.
            events = [(step // every + 1) * every for every in settings.periods]
            ahead = [tracker.step for tracker in unfinished if tracker.step > step]
            count = min(chunk, min(end, *events, *ahead) - step)
            for g, group in groups.items():
                chunks = [
                    _chunk(owners[n].job, everyone[n].seed, step, count, chunk) for n in group
                ]
                batches, count = stack([batches for batches, _ in chunks]), chunks[0][1]
                metrics.put(members.advance(g, step, batches, count), count, group, live)
            step += count
            for tracker in running:
                tracker.step = step

            # Evaluate.
            evaluating = step % evaluate_every == 0 or step == settings.steps
            if evaluating and algorithm.evaluate:
                for g, group in groups.items():
                    for batch in settings.validation:
                        metrics.put(members.evaluate(g, step, batch), 1, group, live)

            # Log. An evaluation may also keep a member's weights as its best, or stop it early.
            if evaluating or step % log_every == 0:
                metrics.flush()
                for tracker in running:
                    tracker.log(evaluating)

            # Save.
            for tracker in running:
                if step % save_every == 0 or tracker.finished:
                    metrics.flush()
                    tracker.save()
            if step % save_every == 0:
                control.on_save()

        metrics.flush()
        for tracker in trackers:
            tracker.save()
    control.on_progress(max(tracker.step for tracker in trackers), trackers[0].history)
    return [tracker.result() for tracker in trackers]


def _chunk(job: Job, seed: int, step: int, limit: int, size: int) -> tuple[PyTree, int]:
    """Up to `limit` batches of one shape, stacked and padded to `size`, and their count."""
    if job.batch_at is None:
        return None, limit
    batches = [job.batch_at(seed, step)]
    while len(batches) < limit:
        batch = job.batch_at(seed, step + len(batches))
        if shapes(batch) != shapes(batches[0]):
            break
        batches.append(batch)
    return stack(batches + batches[-1:] * (size - len(batches))), len(batches)
