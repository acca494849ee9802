"""Each panel's transmission at all 256 levels. Each lenslet shows its own level, to save frames."""

import math

import numpy as np

from labctl_calibration.desk import Desk, combine
from labctl_calibration.probes import cell_groups, light_probe
from labctl_calibration.results import Grey, Raw, StageCalibration
from labctl_calibration.steps.leakage import own_light
from labctl_drivers.arrays import Floats
from labctl_drivers.rig import Scene

READINGS_PER_LEVEL = 24
MOST_FRAMES = 100


def measure(desk: Desk) -> Raw:
    probe, known, raw = light_probe(desk), desk.known, {}
    cells = cell_groups(desk, probe)[0]
    lit = desk.cell_scene(cells)
    free = np.setdiff1d(np.flatnonzero(known.cells.usable), known.cells.references)
    frames = min(math.ceil(256 * READINGS_PER_LEVEL / len(free)), MOST_FRAMES)
    rng = np.random.default_rng(0)
    for role, panel in known.spots.panels.items():
        levels = np.full((frames + 6, len(known.cells.usable)), panel.bright)
        levels[:frames, free] = rng.permutation(np.arange(frames * len(free)) % 256).reshape(frames, -1)
        levels[-2:, free] = panel.dark
        shown = cells | (role != desk.roles.weight_panel)
        greys = (np.where(shown, row[:, None], panel.dark) for row in levels)
        raw[f"{role}.levels"] = levels.astype(np.uint8)
        raw[role] = np.array(
            [probe.read(combine(lit, Scene({role: desk.draw(role, each)}))) for each in greys]
        )
    return raw


def fit(raw: Raw, known: StageCalibration) -> Grey:
    references = known.cells.references
    free = np.setdiff1d(np.flatnonzero(known.cells.usable), references)
    curves: dict[str, Floats] = {}
    for role, panel in known.spots.panels.items():
        light = own_light(raw[role], known)
        source = light[:, references].sum(axis=1, keepdims=True) if known.design.has_sum_camera else 1.0
        light = (light / source)[:, free]
        bright, dark = light[-6:-2].mean(axis=0), light[-2:].mean(axis=0) * (not known.design.coherent)
        levels = raw[f"{role}.levels"][:-6, free].ravel()
        counts = np.bincount(levels, minlength=256)
        means = np.bincount(levels, ((light[:-6] - dark) / (bright - dark)).ravel(), 256) / np.maximum(
            counts, 1
        )
        curve = np.interp(np.arange(256), np.flatnonzero(counts), means[counts > 0])
        curve[panel.dark], curve[panel.bright] = 0, 1
        if known.design.coherent:  # beyond the dark level the amplitude is negative
            curve *= np.sign((np.arange(256) - panel.dark) * (panel.bright - panel.dark))
        curves[role] = curve
    return Grey(curves)
