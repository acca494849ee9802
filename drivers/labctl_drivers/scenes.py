"""What a rig is given for one frame, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from labctl_drivers.devices import Image, PanelImage


@dataclass(frozen=True)
class Scene:
    """One frame's settings. Whatever it leaves out stays as it is."""

    images: Mapping[str, PanelImage] = field(default_factory=dict)
    powers_mw: Mapping[str, float] = field(default_factory=dict)
    exposures_s: Mapping[str, float] = field(default_factory=dict)
    """The cameras to read."""
    settle_s: float | None = None
    """The wait after any change. None takes what the devices declare."""
    until_s: float | None = None
    """The cameras take a burst until the change is this old. None is a single exposure."""

    def then(self, other: Scene) -> Scene:
        """Both in one frame. The other has the last word on each setting, and the later timing holds."""
        later = max((other, self), key=lambda scene: -1.0 if scene.settle_s is None else scene.settle_s)
        return Scene(
            {**self.images, **other.images},
            {**self.powers_mw, **other.powers_mw},
            {**self.exposures_s, **other.exposures_s},
            later.settle_s,
            later.until_s,
        )

    def no_sooner_than(self, settle_s: float) -> Scene:
        """With its exposures put off. A burst keeps its length."""
        delay_s = max(settle_s - (self.settle_s or 0.0), 0.0)
        until_s = None if self.until_s is None else self.until_s + delay_s
        return replace(self, settle_s=(self.settle_s or 0.0) + delay_s, until_s=until_s)


@dataclass(frozen=True)
class Picture:
    """What one camera saw in a frame."""

    burst: Sequence[tuple[float, Image]]
    """Each exposure, with the age of the change at its start."""
    exposure_s: float

    @property
    def image(self) -> Image:
        """The last exposure."""
        return self.burst[-1][1]
