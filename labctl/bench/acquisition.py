"""Taking planned frames so that the optics never idle, and again if one is bad."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from labctl.bench.stage import Pictures, WorkingStage
from labctl_calibration.model.detection import BadFrame
from labctl_calibration.model.frames import FramePlan
from labctl_drivers.bursts import Exposures
from labctl_drivers.errors import DeviceFault
from labctl_drivers.scenes import Scene

ATTEMPTS = 4

log = logging.getLogger("labctl.bench")


class BenchMoved(DeviceFault):
    """The bench fails its checks in a way that labctl cannot repair."""

    def __init__(self, evidence: str) -> None:
        self.evidence = evidence
        super().__init__(
            f"the bench no longer matches its calibration: {evidence}. It was bumped, "
            "or a beam is partly blocked. Look with `labctl align`, then run `labctl calibrate`"
        )


class FrameFailed(BenchMoved):
    """One frame was bad every time."""

    def __init__(self, bad: BadFrame) -> None:
        super().__init__(str(bad))
        self.bad = bad


def finish[T](
    stage: WorkingStage, scene: Scene, read: Callable[[Pictures], T], following: Scene | None = None
) -> T:
    """Capture and read a scene that has been presented. A second take waits until the light is still."""
    rig, readers = stage.rig, stage.codec.readers

    def sum_ahead(exposures: Exposures) -> None:
        for role in exposures.keys() & readers.keys():
            readers[role].sum_ahead(exposures[role][1])

    for attempt in range(1, ATTEMPTS + 1):
        for reader in readers.values():
            reader.summed_ahead.clear()
        try:
            return read(rig.capture(following if attempt == 1 else None, stage.lead_s, sum_ahead))
        except BadFrame as bad:
            if attempt == ATTEMPTS:
                raise FrameFailed(bad) from bad
            rig.retries += 1
            log.info("frame %d, attempt %d: %s", rig.frames, attempt, bad)
            for role in scene.images:  # a panel may have missed its image
                del rig.shown[role]
            rig.present(scene.no_sooner_than(attempt * stage.settle_s))
    raise AssertionError


def take[T](stage: WorkingStage, scene: Scene, read: Callable[[Pictures], T]) -> T:
    stage.rig.present(scene)
    return finish(stage, scene, read)


@dataclass(frozen=True)
class FrameTask:
    plan: Callable[[], FramePlan]
    read: Callable[[FramePlan, Pictures], None]
    after: int = -1
    """The last earlier task whose result `plan` needs."""


def take_all(stage: WorkingStage, tasks: Sequence[FrameTask]) -> None:
    """Each frame is planned and sent during the one before, unless it needs that one's result."""
    ahead = None
    for index, task in enumerate(tasks):
        plan = ahead or task.plan()
        stage.rig.present(plan.scene)
        ahead = next((later.plan() for later in tasks[index + 1 : index + 2] if later.after < index), None)
        finish(stage, plan.scene, partial(task.read, plan), ahead.scene if ahead else None)
