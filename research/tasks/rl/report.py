"""An agent's report: its return, a film of its policy, and its curves."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import jax
from jaxtyping import PyTree

from wordlab.research.reporting.page import Grid, Picture, Section
from wordlab.research.reporting.plots import curves, series
from wordlab.research.tasks.rl.agent import Agent, FixedEnvironment, evaluation_key
from wordlab.research.tasks.rl.animation import animation
from wordlab.research.tasks.rl.episodes import record_play
from wordlab.research.train.history import Record

FINAL_EPISODES = 100
RECORDED_STEPS = 500


def policy_animation(agent: Agent, fixed: FixedEnvironment, weights: PyTree, seed: int) -> Picture:
    q = partial(agent.q, weights, fixed)
    shoot = jax.jit(partial(record_play, agent.env, q=q, steps=RECORDED_STEPS))
    caption = (
        f"Seed {seed}'s last weights play {RECORDED_STEPS} greedy steps. The darker box is the"
        " action taken. This is also policy.gif."
    )
    return animation(agent.env, shoot(fixed.env_params, key=evaluation_key(seed)), caption)


def sections(
    agent: Agent,
    members: Sequence[Mapping[str, float]],
    history: Sequence[Record],
    policy: Picture,
) -> list[Section]:
    config, name = agent.config, f"wordlab {agent.METHOD.upper()}"
    moves = config.steps * config.environments * agent.moves_a_step
    finals = [member["final_return"] for member in members]
    rows = [(name, fmean(finals))]
    if len(finals) > 1:
        rows = [(f"{name}, mean of {len(finals)} seeds", fmean(finals))]
        rows += [("its worst seed", min(finals)), ("its best seed", max(finals))]
    rows.append(("Random actions", members[0]["random_return"]))
    about = (
        f"{agent.env.name}, after {moves:,} moves. A return is the mean of"
        f" {FINAL_EPISODES} new greedy episodes, played with the last weights and not the best."
    )
    if agent.env.name == "CartPole-v1":
        solved = sum(final >= 475 for final in finals)
        about += f" {solved} of {len(finals)} seed(s) reach 475, which counts as solved."
    if config.observation == "difference":
        about += " The agent sees only the change between two observations."

    band = " A band spans all seeds." if len(finals) > 1 else ""
    returns = {"greedy": "greedy_return", "exploring": "training_return"}
    values = {"predicted Q": "predicted_q", "true discounted return": "discounted_return"}
    pictures = [
        curves(
            {line: series(history, metric) for line, metric in lines.items()}, label, text + band
        )
        for lines, label, text in [
            (returns, "return", "The return of greedy episodes, and of training's own."),
            (
                values,
                "value of the first state",
                "What the agent expects of an episode, and what it gets. Q also counts rewards"
                " beyond the time limit.",
            ),
        ]
    ]
    return [
        Section("Result", [Grid(["Policy", "Return"], rows), about]),
        Section("Policy", [policy]),
        Section("Training", pictures),
    ]
