"""A coherent stage at work: signed sums, from the square of their interference with the bias beam."""

from collections.abc import Mapping, Sequence

import numpy as np

from labctl_calibration.painter import Block, joined
from labctl_calibration.stage import FILL, PREFERRED_EXPOSURE_S, Shot, Stage
from labctl_calibration.tracking import BadFrame
from labctl_drivers.arrays import Floats
from labctl_drivers.rig import Picture

BIAS_SHARE = 0.5
"""Sums are dimmed to at most this share of the bias, so the detector cannot fold one back."""
LEAST_COSINE = 0.6


class CoherentStage(Stage):
    """A spot reads s² + 2·s·b·cos φ + b². References of both signs give the phase φ of each frame."""

    def plan_sums(self, blocks: Sequence[Block]) -> Shot:
        """Weights and inputs may have either sign."""
        assert self.sum_eye
        rows, number, painter = sum(map(len, blocks)), self._next_number(), self.painter
        references = np.roll(self.references, number)
        signs = np.append(np.resize([1.0, -1.0], len(references) - 1), 0.0)
        ones = np.ones((len(signs), 1))
        load = joined(
            painter.loads(np.append(self.slots[:rows], references), [*blocks, Block(signs[:, None], ones)])
        )
        products = np.concatenate([*(block.bound() for block in blocks), signs])
        bias = self.known.bias.amplitudes
        dims = np.minimum(painter.dims_for(load, np.abs(products), BIAS_SHARE * bias[load.lenslets]), 1)
        light = painter.with_leakage(((1 + BIAS_SHARE) * bias) ** 2) * self.drift.write_gain
        shortest_s, longest_s = self._sum_exposures_s()
        most_mw = FILL / (
            np.max(light / self.sum_eye.capacity) * min(max(PREFERRED_EXPOSURE_S, shortest_s), longest_s)
        )
        rung = max(int(np.searchsorted(self.actual_mw, most_mw)) - 1, 0)
        exposures_s = self._sum_exposure(light * self.actual_mw[rung]) or {self.roles.sum_camera: shortest_s}
        scene = self._scene(load, dims, rung, light.max(), exposures_s, self.known.timing.settle_s)
        return Shot(scene, load, dims, products, float(self.actual_mw[rung]), rows, number)

    def read_sums(self, shot: Shot, pictures: Mapping[str, Picture]) -> Floats:
        rows, intensity = shot.rows, self._sum_light(shot, pictures)
        bias = self.known.bias.amplitudes[shot.load.lenslets]
        known = self.painter.light(shot.load, shot.dims, shot.products)[rows:]
        terms = np.column_stack([known**2 + bias[rows:] ** 2, 2 * known * bias[rows:]])
        gain, in_phase = np.linalg.lstsq(terms, intensity[rows:])[0]
        cosine = float(np.clip(in_phase / gain, -1, 1)) if gain > 0 else 0.0
        if abs(cosine) < LEAST_COSINE:
            raise BadFrame(
                f"the bias beam is {np.degrees(np.arccos(abs(cosine))):.0f}° out of phase with the sums"
            )
        gain = self.drift.follow("write", intensity[rows:], terms @ (1, cosine), 0.03)
        along_bias = np.sqrt(np.maximum(intensity / gain - bias**2 * (1 - cosine**2), 0))
        amplitudes = np.sign(cosine) * along_bias - bias * cosine
        return self.painter.products(shot.load, np.maximum(shot.dims, 1e-9), amplitudes)[:rows]
