"""A bench's devices, worked together: the one place that waits, retries and makes safe."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from labctl_drivers import bursts
from labctl_drivers.clock import Clock, VirtualClock
from labctl_drivers.devices import (
    Camera,
    Device,
    Image,
    LightValve,
    Panel,
    PanelImage,
    PowerMeter,
    Source,
)
from labctl_drivers.errors import DeviceFault, PanelLost, PassingFault
from labctl_drivers.outputs import Outputs
from labctl_drivers.roles import SHUTTER_OF
from labctl_drivers.scenes import Picture, Scene
from labctl_drivers.watch import Watch

ATTEMPTS = 6
RETRY_PAUSE_S = 0.05
POLL_S = 0.01
LONGEST_PAUSE_S = 600.0

log = logging.getLogger("labctl.rig")


class Rig:
    def __init__(self, devices: Mapping[str, Device[Any]], clock: Clock) -> None:
        self.devices = dict(devices)
        self.clock = clock
        self._panels = list(self.of_kind(Panel).values())
        self._refresh_s = min((1 / panel.settings.refresh_hz for panel in self._panels), default=0.0)
        self.identities: dict[str, str] = {}
        self.frames = 0
        self.retries = 0
        self.shown: dict[str, PanelImage] = {}
        self.pictures: dict[str, Picture] = {}
        self.commanded: dict[str, Any] = {}
        """The last confirmed value of each setting, so that none is sent twice."""
        self.ready_at_s = 0.0
        self.switched_at_s: dict[str, float] = {}
        self._scene, self._changed_at_s, self._sent_ahead = Scene(), 0.0, False
        self._lead_s = 0.0
        self._last_images: dict[str, Image] = {}
        self.outputs = Outputs(self.devices, self.retry)
        self.watch = Watch(self.outputs)
        self.on_images: Callable[[Mapping[str, Image]], None] = lambda images: None
        self.warm_up_s = 0.0
        """The wait for a source that went cold while the bench was held dark."""

    def __contains__(self, role: object) -> bool:
        return role in self.devices

    def get[T](self, role: str, kind: Callable[..., T]) -> T:
        """The device in a role, typed as its kind."""
        return self.devices[role]  # type: ignore[return-value]

    def of_kind(self, kind: Any) -> dict[str, Any]:
        return {role: device for role, device in self.devices.items() if isinstance(device, kind)}

    def connect(self) -> None:
        """Connect to every device, and report all failures together.

        The outputs come first and are made safe, before a panel's new window can let light through.
        """
        failures = self._connect(self.outputs.devices)
        try:
            self.make_safe()
        except DeviceFault as fault:
            failures.append(str(fault))
        failures += self._connect([role for role in self.devices if role not in self.outputs.devices])
        if failures:
            raise DeviceFault("\n  ".join(["cannot connect to the bench:", *failures]))

    def _connect(self, roles: Iterable[str]) -> list[str]:
        failures = []
        for role in roles:
            try:
                self.identities[role] = self.retry(role, self.devices[role].connect)
                self.outputs.connected.add(role)
            except Exception as error:
                failures.append(f"{role}: {str(error).removeprefix(f'{role}: ')}")
        return failures

    def make_safe(self) -> None:
        """Close the shutters, and stop the sources and valves. Name each device that does not stop."""
        self.commanded.clear()
        self.outputs.make_safe()

    def attend(self) -> None:
        """Every step of the work starts here: raise what the watch has found, or wake a darkened bench."""
        if not self.watch.attend():
            return
        lit = [role for role in reversed(self.outputs.devices) if self.commanded.get(f"{role}.on")]
        cold = [role for role in lit if role in SHUTTER_OF and not self.outputs.is_warm(role)]
        for role in lit:
            del self.commanded[f"{role}.on"]
        for role in lit:
            self.switch(role, True)
        self.hold(self.warm_up_s if cold else 0.0)

    def forget(self) -> None:
        """Assume nothing about the devices' state, so that everything is sent again."""
        for memory in (self.shown, self.pictures, self._last_images, self.commanded):
            memory.clear()
        self.ready_at_s = self._changed_at_s = self.clock.now()
        self._sent_ahead = False

    def restart(self, seed: int | None, calibrating: bool = False) -> None:
        """A run or a calibration begins. Real devices carry on as they are."""

    def snapshot(self) -> dict[str, Any]:
        """Arrays from which `restore` would bring the devices back exactly. Real ones have none."""
        return {}

    def restore(self, snapshot: Mapping[str, Any]) -> bool:
        """Say whether the devices now stand as they did at the snapshot."""
        return False

    def close(self) -> None:
        for role, device in self.devices.items():
            try:
                with self.outputs.turn(role):
                    self.outputs.connected.discard(role)
                    device.close()
            except Exception as error:
                log.warning("%s did not close: %s", role, error)
        self.identities.clear()

    def retry[T](self, what: str, call: Callable[[], T], attempts: int = ATTEMPTS) -> T:
        """Make a call again after each passing fault, a bounded number of times."""
        for attempt in range(1, attempts):
            try:
                return self._call(what, call)
            except PassingFault as fault:
                self.retries += 1
                log.info("frame %d, %s, attempt %d: %s", self.frames, what, attempt, fault)
                self.clock.sleep(RETRY_PAUSE_S * attempt)
        try:
            return self._call(what, call)
        except PassingFault as fault:
            raise DeviceFault(f"{what} failed {attempts} times in a row: {fault}") from fault

    def _call[T](self, what: str, call: Callable[[], T]) -> T:
        is_manual = what in self.devices and self.devices[what].manual
        with self.watch.prompt() if is_manual else self.outputs.turn(what):
            return call()

    def _command(self, role: str, setting: str, value: Any, call: Callable[[], Any]) -> bool:
        """Send a setting unless it is in force, and say whether it was sent."""
        key = f"{role}.{setting}"
        if self.commanded.get(key) == value:
            return False
        if setting in ("on", "drive"):  # these would wipe out the evidence of a change
            self.watch.confirm()
            self.attend()
        self.commanded.pop(key, None)
        with self.outputs.commanding(role):
            self.commanded[f"{key}.reply"] = self.retry(role, call)
        self.commanded[key] = value
        self.hold(getattr(self.devices[role].settings, "settle_s", 0.0))
        return True

    def switch(self, role: str, on: bool) -> None:
        if self._command(role, "on", on, partial(self.outputs.switch, role, on)):
            self.switched_at_s[role] = self.clock.now()
            self.hold(self.declared_settle_s)

    def drive(self, role: str, drive_vrms: float, drive_hz: float) -> None:
        valve: LightValve[Any] = self.get(role, LightValve)
        self._command(role, "drive", [drive_vrms, drive_hz], partial(valve.set_drive, drive_vrms, drive_hz))
        self.switch(role, True)

    def set_power(self, role: str, power_mw: float) -> bool:
        return self._command(role, "power_mw", power_mw, partial(self.get(role, Source).set_power, power_mw))

    def light(self, role: str, on: bool) -> None:
        """Let a source's light onto the bench, at its least power if none was set, or block it."""
        shutter = SHUTTER_OF[role] if SHUTTER_OF[role] in self else None
        if on and f"{role}.power_mw" not in self.commanded:
            self.set_power(role, self.devices[role].settings.min_mw)
        if on or not shutter:
            self.switch(role, on)
        if shutter:
            self.switch(shutter, on)

    @property
    def declared_settle_s(self) -> float:
        """The wait that the bench file promises is enough for a change to cross the whole bench."""
        panels_s = max((panel.settings.settle_s for panel in self._panels), default=0.0)
        return float(panels_s + sum(valve.settings.settle_s for valve in self.of_kind(LightValve).values()))

    def hold(self, seconds: float) -> None:
        """Expose nothing for this long."""
        self.ready_at_s = max(self.ready_at_s, self.clock.now() + seconds)

    def present(self, scene: Scene) -> None:
        """Start a frame and return at once, so that the host can work while the crystals settle."""
        self.attend()
        self._scene, was_ahead, self._sent_ahead = scene, self._sent_ahead, False
        # Power falls before the panels change and rises after, which spares the valve most of a flash.
        falling = {
            role: power_mw
            for role, power_mw in scene.powers_mw.items()
            if power_mw < self.commanded.get(f"{role}.power_mw", 0.0)
        }
        changed = [self.set_power(role, power_mw) for role, power_mw in falling.items()]
        settle_s = self.declared_settle_s if scene.settle_s is None else scene.settle_s
        if moving := self._show_all(scene.images) or was_ahead:
            self.ready_at_s = max(self.ready_at_s, self._changed_at_s + settle_s)
        # The panels do nothing for a refresh or more, so that much of a source's exchange costs no time.
        free_s = max(self._refresh_s, self.clock.now() - self._changed_at_s) if moving else 0.0
        changed += [self.set_power(role, power_mw) for role, power_mw in scene.powers_mw.items()]
        if any(changed):
            self._changed_at_s = self._changed_at_s if moving else self.clock.now()
            self.hold(settle_s - min(free_s, self._lead_s + self._refresh_s, settle_s))
        for role, exposure_s in scene.exposures_s.items():
            self._command(
                role, "exposure_s", exposure_s, partial(self.get(role, Camera).set_exposure, exposure_s)
            )

    def _show_all(self, images: Mapping[str, PanelImage]) -> bool:
        """Send the images that are not up already, and say whether there were any."""
        new = [
            role for role in images if role not in self.shown or not _is_same(images[role], self.shown[role])
        ]
        for role in new:
            self.shown[role] = images[role]
            try:
                self.retry(role, partial(self.get(role, Panel).show, images[role]))
            except PanelLost as loss:
                self._pause(loss)
            self._changed_at_s = self.clock.now()
        return bool(new)

    def capture(
        self, following: Scene | None = None, lead_s: float = 0.0, arrived: bursts.Arrived | None = None
    ) -> dict[str, Picture]:
        """Finish the frame: wait for the light, then expose its cameras together.

        The panels take `lead_s` to answer, so the `following` frame's images are sent that long before
        this one's burst ends. That frame must still be presented. `arrived` may work on each exposure
        while the burst goes on.
        """
        self._lead_s = lead_s if following else 0.0
        pictures = self.measure(
            " and ".join(self._scene.exposures_s), partial(self._expose, following, arrived)
        )
        self.frames += 1
        self.pictures.update(pictures)
        self.on_images({role: picture.image for role, picture in pictures.items()})
        return pictures

    def read_power_w(self, role: str) -> float:
        """Wait until the light has settled, then read a power meter."""
        return self.measure(role, self.get(role, PowerMeter).read_power_w)

    def measure[T](self, what: str, read: Callable[[], T]) -> T:
        """Wait until the light has settled and `read` it, again if the bench was made dark meanwhile."""
        while True:
            self.wait()
            result = self.retry(what, read)
            self.watch.measured()
            if not self.watch.is_dark():
                return result

    def take(self, scene: Scene) -> dict[str, Picture]:
        self.present(scene)
        return self.capture()

    def _expose(self, following: Scene | None, arrived: bursts.Arrived | None) -> dict[str, Picture]:
        if self._sent_ahead:  # this frame is being taken again
            self.present(self._scene)
            self.wait()
        scene, changed_at_s = self._scene, self._changed_at_s
        exposures_s = {role: self.commanded[f"{role}.exposure_s.reply"] for role in scene.exposures_s}
        taken = self._burst(following, arrived, max(exposures_s.values())) if exposures_s else []
        return {
            role: Picture([(each[role][0] - changed_at_s, each[role][1]) for each in taken], exposure_s)
            for role, exposure_s in exposures_s.items()
        }

    def _burst(
        self, following: Scene | None, arrived: bursts.Arrived | None, exposure_s: float
    ) -> list[bursts.Exposures]:
        """An exposure that fails in the middle of a burst is done without."""
        scene, cameras = self._scene, {role: self.get(role, Camera) for role in self._scene.exposures_s}
        start_s, end_s, spoilt_s = 0.0, self.clock.now(), np.inf
        if scene.until_s is not None:
            end_s += scene.until_s - (scene.settle_s or 0.0)
        taken: list[bursts.Exposures] = []
        while not taken or self.clock.now() + exposure_s / 2 < end_s:
            count = len(taken)
            try:
                with closing(
                    bursts.rounds(cameras, self.clock, self._call, scene.until_s is not None)
                ) as rounds:
                    for exposures in bursts.fresh(rounds, self._last_images):
                        start_s, before_s = max(start_s for start_s, _ in exposures.values()), start_s
                        step_s = start_s - before_s if taken else exposure_s
                        if start_s + exposure_s <= spoilt_s:
                            taken.append(exposures)
                        if start_s + step_s / 2 + exposure_s >= min(end_s, spoilt_s - step_s / 2):
                            return taken
                        if (
                            following
                            and not self._sent_ahead
                            and end_s - self.clock.now() <= self._lead_s - step_s / 2
                        ):
                            spoilt_s = self.clock.now() + self._lead_s
                            self._sent_ahead = self._show_all(following.images)
                        if arrived:
                            arrived(exposures)
                return taken
            except PassingFault as fault:
                if len(taken) == count and (not taken or self.clock.now() + exposure_s / 2 < end_s):
                    raise
                self.retries += 1
                log.info("frame %d goes on without an exposure: %s", self.frames, fault)
        return taken

    def wait(self) -> None:
        """Wait until the light has settled, keeping the panels responsive."""
        step_s = np.inf if isinstance(self.clock, VirtualClock) else POLL_S
        self.watch.settling()
        while True:
            self.attend()
            try:
                self._poll()
            except PanelLost as loss:
                self._pause(loss)
            left_s = self.ready_at_s - self.clock.now()
            self.clock.sleep(min(left_s, step_s))
            if left_s <= step_s:
                return

    def _poll(self) -> None:
        for panel in self._panels:
            self._call(panel.role, panel.poll)

    def _pause(self, loss: PanelLost) -> None:
        """Keep the bench dark until every panel is back."""
        log.warning("paused with the light off: %s", loss)
        lit = [role for role in self.of_kind(Source) if self.commanded.get(f"{role}.on")]
        lit = [role for role in lit if self.commanded.get(f"{SHUTTER_OF[role]}.on", True)]
        for role in lit:
            self.light(role, False)
        give_up_s = self.clock.now() + LONGEST_PAUSE_S
        while True:
            self.attend()
            try:
                self._poll()
                for role, image in self.shown.items():
                    self._call(role, partial(self.get(role, Panel).show, image))
                break
            except PanelLost:
                if self.clock.now() > give_up_s:
                    raise
                self.clock.sleep(10 * POLL_S)
        self.clock.sleep(self.declared_settle_s)
        for role in lit:
            self.light(role, True)
        log.warning("the panels are back; carrying on")


def _is_same(image: PanelImage, shown: PanelImage) -> bool:
    """A few rows nearly always tell a new image."""
    return image is shown or (np.array_equal(image[::61], shown[::61]) and np.array_equal(image, shown))
