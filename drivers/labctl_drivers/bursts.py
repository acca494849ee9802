"""Exposing the cameras of one frame together, once or in a burst."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from labctl_drivers.clock import Clock
from labctl_drivers.devices import Camera, Image
from labctl_drivers.errors import PassingFault

MOST_EXPOSURES = 200

Call = Callable[[str, Callable[[], Any]], Any]
"""Makes a call to the device in a role."""
Exposures = dict[str, tuple[float, Image]]
"""One of each camera, with its start."""
Arrived = Callable[[Exposures], None]


def rounds(cameras: Mapping[str, Camera[Any]], clock: Clock, call: Call, burst: bool) -> Generator[Exposures]:
    """Exposures of all the cameras together: one round, or as many as the caller takes."""
    if not burst:
        yield _once(cameras, clock, call)
        return
    with ExitStack() as leaving:
        running = {role: camera.burst(MOST_EXPOSURES) for role, camera in cameras.items()}
        for role, exposures in running.items():
            leaving.callback(call, role, getattr(exposures, "close", lambda: None))
        for _ in range(MOST_EXPOSURES):
            yield {role: call(role, exposures.__next__) for role, exposures in running.items()}


def _once(cameras: Mapping[str, Camera[Any]], clock: Clock, call: Call) -> Exposures:
    start_s, exposures, faults = clock.now(), {}, []
    for role, camera in cameras.items():
        call(role, camera.trigger)
    for role, camera in cameras.items():
        try:
            exposures[role] = start_s, call(role, camera.fetch)
        except PassingFault as fault:  # the other cameras are still fetched, or they would lag
            faults.append(fault)
    if faults:
        raise faults[0]
    return exposures


def fresh(taken: Iterator[Exposures], last: dict[str, Image]) -> Iterator[Exposures]:
    """Raise if a camera sends an image again. `last` has each camera's latest, and is kept up to date."""
    for exposures in taken:
        images = {role: image for role, (_, image) in exposures.items()}
        repeated = [role for role, image in images.items() if role in last and _is_repeat(image, last[role])]
        last.update(images)
        if repeated:
            raise PassingFault(f"{repeated[0]} sent its last image again")
        yield exposures


def _is_repeat(image: Image, last: Image) -> bool:
    """Noise makes two exposures differ, unless they are flat or clipped."""
    sample = image[::7]
    if not (np.array_equal(sample[::8], last[::56]) and np.array_equal(sample, last[::7])):
        return False
    return bool(np.mean(sample[:, 1:] != sample[:, :-1]) > 0.25)
