"""One stage in time: panels that switch slowly, lenslets, and the valve behind them."""

import math
from collections.abc import Mapping

import numpy as np

from labctl_drivers.arrays import Floats
from labctl_drivers.devices import PanelImage
from labctl_drivers.errors import Refusal
from labctl_drivers.roles import SECOND_STAGE, StageRoles
from labctl_drivers.settings import DeviceSettings, Lenslets, Optics, PanelSettings
from labctl_sim import apertures, draws
from labctl_sim.faces import PanelFace
from labctl_sim.imaging import ImagingSensor
from labctl_sim.lattice import TrueArray
from labctl_sim.panels import INPUT, PanelOptics, Shadow
from labctl_sim.physics import Physics
from labctl_sim.relay import InputRelay
from labctl_sim.sensor import Sensor
from labctl_sim.settling import SettlingLight
from labctl_sim.spots import SpotSensor
from labctl_sim.stray import NeighbourLeak
from labctl_sim.valve import ValveCrystal


class SimulatedStage:
    """Light is in mW through a fully open central lenslet, or through such a pixel in an image.

    Attributes
    ----------
    array : TrueArray
    panels : PanelOptics or None
    imager : ImagingSensor or None
        The sum camera, if it images the weight panel.
    alive : (lenslets,)
        What each lenslet passes.
    """

    def __init__(
        self,
        physics: Physics,
        hint: Lenslets | None,
        optics: Optics,
        roles: StageRoles,
        devices: Mapping[str, DeviceSettings],
    ) -> None:
        self.physics, self.roles = physics, roles
        shapes = {
            role: (one.height, one.width) for role, one in devices.items() if isinstance(one, PanelSettings)
        }
        shape = shapes.get(roles.weight_panel)
        rng = draws.generator(physics.seed, f"{roles.weight_panel} alignment")
        shift_px = rng.uniform(-1, 1, 2) * physics.alignment.max_shift_px
        rotation_deg = rng.uniform(-1, 1) * physics.alignment.max_rotation_deg
        offset_px = rng.uniform(-1, 1, 2) * physics.lenslets.max_offset_px
        self.array = array = TrueArray(physics.lenslets, hint, shape, offset_px)
        is_imaged = shape and optics.summing == "camera"
        self.imager = ImagingSensor(physics, roles.sum_camera, array.shape) if is_imaged else None
        self.sensors: dict[str, Sensor] = {
            role: imager or SpotSensor(physics, role, array)
            for role, imager in ((roles.sum_camera, self.imager), (roles.valve_camera, None))
            if role in devices
        }
        self.panels = None
        if shape:
            relay = None
            if roles.input_panel in shapes:
                errors_px = rng.uniform(-1, 1, (array.count, 2)) * physics.alignment.copy_error_px
                copies = errors_px if optics.inputs == "shared" else None
                relay = InputRelay(physics.alignment, array, shapes[INPUT], (shift_px, rotation_deg), copies)
            self.panels = self._build_panels(shapes, relay, signed="bias_shutter" in devices)

        rng, traits = (draws.generator(physics.seed, roles.valve + part) for part in ("", " traits"))
        self.valve = ValveCrystal(physics.valve, array, rng, traits)
        self.alive = np.full(array.count, not physics.faults.blocked_beam)
        self.alive[rng.permutation(array.count)[: physics.lenslets.dead]] = False
        rng = draws.generator(physics.seed, f"{roles.weight_panel} traits")
        leakage = physics.lenslets.leakage if shape else 0.0
        self.leak = NeighbourLeak(array, leakage, physics.lenslets.leakage_spread, rng)
        y, x = (array.places / np.abs(array.places).max(initial=1)).T
        self._write_drift, self._read_drift = (
            0.9 * draws.smooth_field(y, x, rng) + 0.45 * rng.standard_normal(array.count) for _ in range(2)
        )
        self._image_drift = draws.smooth_image(self.imager.shape, rng).ravel() if self.imager else np.zeros(0)
        # The read beam has the write beam's profile.
        reach = ((array.places * array.pitch_px) ** 2).sum(axis=1) / (math.hypot(*array.shape) / 2) ** 2
        self.read_beam = physics.sources.corner_intensity**reach if shape else np.ones(array.count)

        self.sums = SettlingLight(physics.panels, self.steady.shape[1], array.count)
        self.image = SettlingLight(physics.panels, 1, len(self._image_drift), np.float32)
        self.reset()

    def _build_panels(
        self, shapes: Mapping[str, tuple[int, int]], relay: InputRelay | None, signed: bool
    ) -> PanelOptics:
        copied, imaged = self.roles is SECOND_STAGE, self.imager is not None
        is_upright = self.array.is_upright and not imaged
        if copied and not is_upright:
            raise Refusal("a simulated cascade sums with square lenslets whose angle_deg is 0")
        if signed and imaged:
            raise Refusal(
                'a coherent bench adds amplitudes in lenslets, so optics.summing cannot be "camera"'
            )
        bands = (
            apertures.upright_bands(self.array, copied) if is_upright else apertures.sparse_bands(self.array)
        )
        roles = [self.roles.weight_panel, *([INPUT] if relay else [])]
        faces = {role: PanelFace(self.physics, role, shapes[role], signed) for role in roles}
        return PanelOptics(self.physics, faces, self.array, bands, relay, signed=signed, imaged=imaged)

    @property
    def steady(self) -> Floats:
        """(lenslets, sources): what each gathers for each mW, once the panels have settled."""
        return self.panels.steady if self.panels else np.ones((self.array.count, 1))

    def reset(self, images: Mapping[str, PanelImage] | None = None) -> None:
        """Be settled on these images, or on level 0, with the valve at rest."""
        if self.panels:
            blank = {role: np.zeros_like(image) for role, image in self.panels.images.items()}
            self.panels.images = {role: (images or blank)[role] for role in blank}
        for light in (self.sums, self.image):
            light.terms[:], light.changed_s = 0, 0.0
        self.disturb(0.0, None)
        self.valve.reset()

    def disturb(self, bump_px: Floats | float, shadow: Shadow | None) -> None:
        """Move the input panel's image from its drawn place, and cast or lift a shadow, at once."""
        if self.panels:
            self.panels.realign(bump_px, shadow)
        self.sums.jump(self.steady.T)
        if self.imager:
            self.image.jump(self._project(0))

    def _project(self, plane: int) -> Floats:
        assert self.imager and self.panels and self.panels.planes is not None
        return self.imager.project(self.panels.planes[plane]).reshape(1, -1)

    def show(self, images: Mapping[str, PanelImage], time_s: float) -> None:
        if self.panels and (mine := {role: images[role] for role in self.panels.images if role in images}):
            kept = self.panels.show(mine)
            self.sums.change(time_s, self.steady.T, kept.T)
            if self.imager:
                self.image.change(time_s, self._project(0), self._project(1))

    def _drifted(self, light: Floats, pattern: Floats, time_s: float) -> Floats:
        per_hour = self.physics.sources.uneven_drift_per_hour
        return light * draws.drifted(pattern, per_hour, time_s) if per_hour else light

    def gathered(self, edges_s: Floats, sources_mw: Floats) -> Floats:
        """(steps, lenslets): the mean that each gathers between the edges, lit by (steps or 1, sources)."""
        return self._drifted(self.sums.mean(edges_s, sources_mw) * self.alive, self._write_drift, edges_s[-1])

    def imaged(self, span_s: Floats, power_mw: float) -> Floats:
        """(camera pixels,): the mean image of the weight panel between two times."""
        power_mw *= not self.physics.faults.blocked_beam
        light = self.image.mean(span_s, np.array([[power_mw]]))[0]
        return self._drifted(light, self._image_drift, span_s[1])

    def read_out(self, read_mw: float, time_s: float, outputs: Floats | None = None) -> Floats:
        """The read beam that the valve returns: now, or for (steps, spots) of its outputs."""
        return self._drifted(
            self.valve.reflected(outputs) * (self.read_beam * read_mw), self._read_drift, time_s
        )
