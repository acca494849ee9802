"""One panel: from the grey levels that it shows to what each of its pixels passes."""

import cv2
import numpy as np

from labctl_drivers.arrays import Floats
from labctl_drivers.devices import PanelImage
from labctl_sim import draws
from labctl_sim.physics import Physics

Box = tuple[slice, slice]
STEPS_PER_LEVEL = 32
NEIGHBOURS_PULL = np.array([[0, 0.2, 0], [0.4, -1, 0.25], [0, 0.15, 0]], np.float32)
"""Lopsided, because the crystals are tilted one way at rest."""


class PanelFace:
    """Cross-talk and an uneven cell act on a pixel's drive, before its curve, so neither is linear in light.

    Attributes
    ----------
    curve : (256,)
        The transmission at each level.
    gain : (rows, columns)
    """

    def __init__(self, physics: Physics, role: str, shape: tuple[int, int], signed: bool) -> None:
        panels, rng = physics.panels, draws.generator(physics.seed, role)
        is_input = role == "input_panel"
        kind = panels.input_kind if is_input else panels.weight_kind
        measured = panels.input_curve if is_input else panels.weight_curve
        self.curve = draws.grey_curve(panels, kind, measured, signed, rng)
        self.gain = draws.gain_pattern(panels, shape, rng)

        self._pull = None
        if panels.pixel_crosstalk and kind == "lcd":
            self._pull = panels.pixel_crosstalk * NEIGHBOURS_PULL
            self._pull[1, 1] += 1
        self._steps_per_level = None
        if kind != "dmd" and (panels.curve_variation or self._pull is not None):
            field = draws.smooth_image(shape, rng)
            field *= panels.curve_variation / np.abs(field).max(initial=1e-9)
            self._steps_per_level = STEPS_PER_LEVEL * (1 + field)
            levels = np.arange(2 * 256 * STEPS_PER_LEVEL) / STEPS_PER_LEVEL
            self._fine_curve = np.interp(levels, np.arange(256), self.curve).astype(np.float32)

    def reach(self, box: Box) -> Box:
        """The pixels whose levels matter to the light in `box`."""
        if self._pull is None:
            return box
        rows, columns = (slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        return rows, columns

    def transmit(self, image: PanelImage, box: Box, into: Floats) -> Floats:
        """Write the transmission of `box`, without the gain pattern, into an array of its shape."""
        if self._steps_per_level is None:
            cv2.LUT(image[box], self.curve, dst=into)
            return into
        rows, columns = self.reach(box)
        drive: Floats = image[rows, columns].astype(np.float32)
        if self._pull is not None:
            drive = np.asarray(cv2.filter2D(drive, -1, self._pull, borderType=cv2.BORDER_REPLICATE))
            drive = drive[box[0].start - rows.start :, box[1].start - columns.start :]
        steps = cv2.multiply(
            drive[: len(into), : into.shape[1]], self._steps_per_level[box], dtype=cv2.CV_32S
        )
        np.take(self._fine_curve, np.asarray(steps, np.intp), out=into, mode="clip")
        return into
