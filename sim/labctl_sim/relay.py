"""The lenses that image the input panel on the weight panel: once, or once on every lenslet."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from labctl_drivers.arrays import Floats
from labctl_sim.faces import Box
from labctl_sim.lattice import TrueArray, turn
from labctl_sim.physics import AlignmentPhysics


@dataclass
class RelayPatch:
    """The part of the input panel that lights one band of the weight panel, and the map between the two."""

    box: Box
    shape: tuple[int, int]
    affine: Floats | None
    maps: tuple[Floats, Floats] | None
    """Each pixel's x and y in the box, where the map is not affine."""
    cornerness: Floats | None
    """0 at the centre of the field and 1 at its corners, where the blur differs between them."""

    def warp(self, patch: Floats, border: int = cv2.BORDER_CONSTANT, into: Floats | None = None) -> Floats:
        if self.maps:
            return np.asarray(cv2.remap(patch, *self.maps, cv2.INTER_LINEAR, into, border))
        assert self.affine is not None
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(patch, self.affine, self.shape[::-1], into, flags, border))


class InputRelay:
    """Where each pixel of the weight panel sees the input panel, and how sharply."""

    def __init__(
        self,
        physics: AlignmentPhysics,
        array: TrueArray,
        input_shape: tuple[int, int],
        drawn: tuple[Floats, float],
        copy_errors_px: Floats | None,
    ) -> None:
        self.physics, self.array, self.input_shape = physics, array, input_shape
        self.copy_errors_px = copy_errors_px
        self.rotation_deg = drawn[1] if physics.rotation_deg is None else physics.rotation_deg
        self.shift_px = np.array(physics.shift_px or drawn[0] @ turn(self.rotation_deg))
        # Linear interpolation draws an edge as a ramp one input pixel wide. A blur widens it, and a
        # steeper map narrows it, until it has the variance of the optics' blur and one weight pixel.
        blurs_px = [physics.blur_px, *([physics.corner_blur_px] if physics.corner_blur_px else [])]
        ramps = [math.sqrt(1 + 12 * blur_px**2) / physics.magnification for blur_px in blurs_px]
        self._ramp = min(*ramps, 1.0)
        self.sigmas = [math.sqrt((ramp**2 - self._ramp**2) / 12) for ramp in ramps]
        bent = physics.distortion or physics.keystone or physics.corner_blur_px
        self._is_affine = not (bent or self._ramp < 1 or copy_errors_px is not None)
        field_px = array.shape if copy_errors_px is None else array.tile_px
        self._half_field_px = (field_px[0] / 2, math.hypot(*field_px) / 2)

    def blur(self, sharp: Floats, sigma: float, into: Floats | None = None) -> Floats:
        side = 2 * _radius(sigma) + 1
        return np.asarray(cv2.GaussianBlur(sharp, (side, side), sigma, dst=into))

    def patches(self, bands: list[slice], bump_px: Floats) -> list[RelayPatch]:
        """A patch for each band of the weight panel's rows."""
        height, width = self.array.shape
        middle = np.array([height - 1, width - 1]) / 2
        if self._is_affine:
            corners = [
                np.array([[(rows.start, 0), (rows.start, width)], [(rows.stop, 0), (rows.stop, width)]])
                for rows in bands
            ]
            fields = [places - middle for places in corners]
        else:
            if self.copy_errors_px is None:
                field: Floats = np.moveaxis(np.indices((height, width)), 0, -1) - middle
            else:
                field = self.array.from_own_centre(self.copy_errors_px)
            fields = [field[rows] for rows in bands]
        seen = [self.to_input(field, bump_px) for field in fields]
        boxes = [self._box(places) for places in seen]
        # Bands that slant across the input panel, or share it, are better served by one box.
        whole = self._box(np.concatenate([places.reshape(-1, 2) for places in seen]))
        if sum(map(_area, boxes)) > 2 * _area(whole):
            boxes = [whole] * len(bands)
        return [self._patch(*parts) for parts in zip(bands, boxes, fields, seen, strict=True)]

    def to_input(self, field_px: Floats, bump_px: Floats) -> Floats:
        """From places (..., 2) in the weight panel's pixels, about the field's centre, to input pixels."""
        physics, (half_height, half_diagonal) = self.physics, self._half_field_px
        places = field_px - self.shift_px
        if physics.distortion or physics.keystone:
            radius_squared = np.minimum((places**2).sum(axis=-1) / half_diagonal**2, 2)
            lowness = np.clip(places[..., 0] / half_height, -2, 2)
            places /= ((1 + physics.distortion * radius_squared) * (1 + physics.keystone * lowness))[
                ..., None
            ]
        places = (places - bump_px) @ turn(-self.rotation_deg) * (1, -1 if physics.mirrored else 1)
        return np.asarray(places / physics.magnification + (np.array(self.input_shape) - 1) / 2)

    def _box(self, places: Floats) -> Box:
        margin, sides = _radius(max(self.sigmas)) + 1, []
        for axis, size in enumerate(self.input_shape):
            start = min(max(math.floor(places[..., axis].min()) - margin, 0), size - 1)
            stop = max(min(math.ceil(places[..., axis].max()) + margin, size), start + 1)
            # Whole rows lie together in memory.
            sides.append(slice(0, size) if axis and stop - start > 0.9 * size else slice(start, stop))
        return sides[0], sides[1]

    def _patch(self, rows: slice, box: Box, field_px: Floats, seen: Floats) -> RelayPatch:
        shape = (rows.stop - rows.start, self.array.shape[1])
        seen = seen - (box[0].start, box[1].start)
        if self._is_affine:
            origin = seen[0, 0]
            columns = [(seen[0, 1] - origin) / shape[1], (seen[1, 0] - origin) / shape[0], origin]
            return RelayPatch(box, shape, np.column_stack(columns)[::-1].copy(), None, None)
        whole, part = np.divmod(seen, 1)
        y, x = np.moveaxis(whole + np.clip((part - 0.5) / self._ramp + 0.5, 0, 1), -1, 0)
        cornerness = None
        if self.physics.corner_blur_px:
            cornerness = np.minimum((field_px**2).sum(axis=-1) / self._half_field_px[1] ** 2, 1)
            cornerness = cornerness.astype(np.float32)
        return RelayPatch(box, shape, None, (x.astype(np.float32), y.astype(np.float32)), cornerness)


def _radius(sigma: float) -> int:
    return math.ceil(2 * sigma - 1e-9)


def _area(box: Box) -> int:
    return int(math.prod(side.stop - side.start for side in box))
