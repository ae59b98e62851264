"""A policy at play, as a GIF: the scene above, and the value of each action below."""

import io
import math
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageColor, ImageDraw, ImageFont

from wordlab.research.reporting.page import Picture, shown
from wordlab.research.reporting.plots import COLOURS, GREY
from wordlab.research.tasks.rl.environments import Environment
from wordlab.research.tasks.rl.episodes import Recording

WIDTH, SCENE, HEIGHT = 460, 220, 290

_PALETTE = ["#ffffff", "#1f2933", GREY, "#f3f5f7", *COLOURS[:10]]
WHITE, INK, FAINT, PAPER, BLUE, ORANGE = range(6)
"""Places in the palette."""

Scene = Callable[[ImageDraw.ImageDraw, Float[np.ndarray, "features"]], None]


def _cart_pole(pen: ImageDraw.ImageDraw, observation: np.ndarray) -> None:
    position, _, angle, _ = observation
    metre, rail = 84, 180
    x, limits = WIDTH / 2 + metre * position, (WIDTH / 2 - 2.4 * metre, WIDTH / 2 + 2.4 * metre)
    pen.line([(limits[0], rail), (limits[1], rail)], FAINT, 3)
    for limit in limits:
        pen.line([(limit, rail - 14), (limit, rail + 14)], FAINT, 3)
    pen.rounded_rectangle([x - 26, rail - 13, x + 26, rail + 13], 4, BLUE)
    tip = (x + 130 * math.sin(angle), rail - 8 - 130 * math.cos(angle))
    pen.line([(x, rail - 8), tip], ORANGE, 7)


def _mountain_car(pen: ImageDraw.ImageDraw, observation: np.ndarray) -> None:
    def on_hill(position: float) -> tuple[float, float]:
        return 20 + (position + 1.2) / 1.8 * (WIDTH - 40), 135 - 70 * math.sin(3 * position)

    pen.line([on_hill(position) for position in np.linspace(-1.2, 0.6, 60)], FAINT, 3)
    x, y = on_hill(0.5)
    pen.line([(x, y), (x, y - 32)], INK, 2)
    pen.polygon([(x, y - 32), (x + 18, y - 26), (x, y - 20)], ORANGE)
    x, y = on_hill(observation[0])
    pen.ellipse([x - 10, y - 20, x + 10, y], BLUE)


def _acrobot(pen: ImageDraw.ImageDraw, observation: np.ndarray) -> None:
    upper, lower = complex(*observation[:2]), complex(*observation[2:4])
    link, x, y = 48, WIDTH / 2, 120
    joints = [(x + link * z.imag, y + link * z.real) for z in (0j, upper, upper + upper * lower)]
    pen.line([(x - 130, y - link), (x + 130, y - link)], FAINT, 2)
    pen.line(joints[:2], BLUE, 8)
    pen.line(joints[1:], ORANGE, 8)


def _grid(shape: tuple[int, ...]) -> Scene:
    """An image, with a colour for each channel."""
    rows, columns = shape[:2]
    cell = min((SCENE - 30) / rows, (WIDTH - 20) / columns)
    left, top = (WIDTH - cell * columns) / 2, 26

    def draw(pen: ImageDraw.ImageDraw, observation: np.ndarray) -> None:
        pen.rectangle([left, top, left + cell * columns, top + cell * rows], PAPER)
        for row, column, channel in np.argwhere(observation.reshape(rows, columns, -1)):
            x, y = left + cell * column, top + cell * row
            pen.rectangle([x, y, x + cell, y + cell], BLUE + int(channel) % 10)

    return draw


def _gauges(observations: Float[np.ndarray, "steps features"]) -> Scene:
    """A bar for each feature, between the least and the most that it is in the film."""
    low, span = observations.min(axis=0), np.ptp(observations, axis=0)
    pitch = min(60, (WIDTH - 20) / len(low))
    left = (WIDTH - pitch * len(low)) / 2

    def draw(pen: ImageDraw.ImageDraw, observation: np.ndarray) -> None:
        for index, share in enumerate((observation - low) / np.where(span, span, 1)):
            x, end = left + pitch * (index + 0.1), left + pitch * (index + 0.9)
            pen.rectangle([x, 40, end, 190], PAPER)
            pen.rectangle([x, 190 - 150 * share, end, 190], BLUE)
            if pitch > 24:
                pen.text((x, 196), f"{observation[index]:.3g}", INK)

    return draw


_MACHINES: dict[str, tuple[Scene, int]] = {
    "CartPole-v1": (_cart_pole, 20),
    "MountainCar-v0": (_mountain_car, 30),
    "Acrobot-v1": (_acrobot, 80),
}
"""A scene, and the milliseconds of a frame."""


def _scene(env: Environment, film: Recording) -> tuple[Scene, int]:
    if env.name in _MACHINES:
        return _MACHINES[env.name]
    if len(env.shape) in (2, 3):
        return _grid(env.shape), 120
    if env.categories:
        side = math.ceil(math.sqrt(env.categories))
        board, states = _grid((side, side)), np.arange(side * side)
        return lambda pen, observation: board(pen, states == observation[0]), 200
    return _gauges(np.asarray(film.shown)), 200


def _frames(scene: Scene, film: Recording) -> Iterator[Image.Image]:
    blank = Image.new("P", (WIDTH, HEIGHT), WHITE)
    blank.putpalette([part for colour in _PALETTE for part in ImageColor.getrgb(colour)])
    font = ImageFont.load_default_imagefont()
    episode, earned = 1, 0.0
    for observation, values, reward, ended in zip(*map(np.asarray, film), strict=True):
        frame = blank.copy()
        pen = ImageDraw.Draw(frame)
        pen.font = font
        scene(pen, observation)
        earned += float(reward)
        pen.text((10, 6), f"episode {episode}   return {earned:.4g}", INK)
        pitch = min(90, (WIDTH - 20) / len(values))
        for action, value in enumerate(values):
            x, taken = (WIDTH - pitch * len(values)) / 2 + pitch * action, action == values.argmax()
            pen.rectangle(
                [x + 2, SCENE + 12, x + pitch - 2, HEIGHT - 16], FAINT if taken else PAPER
            )
            pen.text((x + 5, SCENE + 18), f"Q({action})\n{shown(float(value))}", INK)
        yield frame
        if ended:
            episode, earned = episode + 1, 0.0


def animation(env: Environment, film: Recording, caption: str) -> Picture:
    scene, milliseconds = _scene(env, film)
    frames, gif = _frames(scene, film), io.BytesIO()
    next(frames).save(
        gif,
        "GIF",
        save_all=True,
        append_images=frames,
        duration=milliseconds,
        loop=0,
        optimize=False,
    )
    return Picture(gif.getvalue(), "image/gif", caption)
