"""The keyboard of `labctl align`. Keys go by their characters, so any layout works."""

from collections.abc import Callable
from functools import partial

from labctl.align.aligner import Aligner
from labctl.align.controls import PATTERNS
from labctl_drivers.roles import FIRST_STAGE, SECOND_STAGE

HELP = (
    "1 cells   2 lenslet   3 vertical   4 horizontal   5 open   6 dark   p panel   arrows move   "
    "s/S size   i invert",
    "e/E exposure   a automatic   w/W write power   r/R (t/T) read power   (capitals raise)   "
    "space light on/off   q quit",
)
QUIT = ("q", "escape")
ARROWS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def press(aligner: Aligner, key: str) -> None:
    now, places, steps = aligner.controls, aligner.places, 1 if key.isupper() else -1
    actions: dict[str, Callable[[], None]] = {
        **{str(number): partial(aligner.change, pattern=name) for number, name in enumerate(PATTERNS, 1)},
        **{name: partial(aligner.move, *way) for name, way in ARROWS.items()},
        "p": partial(aligner.change, place=places[(places.index(now.place) + 1) % len(places)]),
        "s": partial(aligner.resize, steps),
        "i": partial(aligner.change, inverted=not now.inverted),
        "e": partial(aligner.step_exposure, steps),
        "a": partial(aligner.change, auto_exposure=not now.auto_exposure),
        "w": partial(aligner.step_power, FIRST_STAGE.write_source, steps),
        "r": partial(aligner.step_power, FIRST_STAGE.read_source, steps),
        "t": partial(aligner.step_power, SECOND_STAGE.read_source, steps),
        " ": partial(aligner.change, lit=not now.lit),
    }
    if action := actions.get(key.lower()):
        action()
