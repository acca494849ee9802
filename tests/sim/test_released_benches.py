"""Stored calibrations and stopped runs stay true. The expected values were written by commit abcb31b."""

import json
from pathlib import Path

import numpy as np
import pytest

from labctl.benchfile import load_bench, parse_bench
from labctl_drivers.clock import VirtualClock

RELEASED = {
    ("sim", 0): ("8c752da36b38fe02", [3.105987, 10.01683, 9.033738, 9.906287, -5679.939, 532709.5]),
    ("sim-harsh", 1): ("d4d7980fc51f00e9", [2.05776, 7.43639, 8.486951, 11.58352, -99.72891, 593456.4]),
    ("sim-cascade", 2): ("fc85592ef5d9b08e", [4.955995, 10.92701, 9.866196, 9.906287, -5783.864, 381642.5]),
    ("sim-coherent", 3): ("5611b8914d179111", [-1.874199, 9.361581, 9.36946, 9.906287, -5688.763, 672315.4]),
}


@pytest.mark.parametrize(("name", "seed"), RELEASED)
def test_a_seed_draws_the_bench_that_it_always_drew(name, seed):
    file = load_bench(name, seed)
    world = file.build_world(VirtualClock())
    levels = np.add.outer(np.arange(768) // 5 * 37, np.arange(1024) // 3 * 91) % 256
    for role in file.devices:
        if "panel" in role:
            world.show(role, levels.astype(np.uint8))
    world.clock.sleep(1)
    world.expose("sum_camera", 1e-3)
    stage, sensor = world.stages[-1], world.sensors["sum_camera"]
    truth = [stage.steady.sum(axis=1), stage.valve.sensitivity, stage.valve.read_gain * stage.read_beam]
    truth += [stage.alive, sensor.centres_px.ravel(), sensor.hot_pixels]
    digests = [np.cos(np.arange(len(part)) ** 2) @ part for part in truth]
    assert file.fingerprint({}) == RELEASED[name, seed][0]
    assert digests == pytest.approx(RELEASED[name, seed][1], rel=1e-5, abs=1e-4)


def test_a_snapshot_of_the_first_format_carries_on():
    """It was taken on a bumped bench, while the panels and the valve were still changing."""
    with np.load(Path(__file__).with_name("snapshot-format-1.npz")) as file:
        saved = dict(file)
    world = parse_bench(json.loads(str(saved["bench"]))).build_world(VirtualClock())
    world.restore(saved)
    world.clock.sleep(0.004)
    exposures = [world.begin_exposure("valve_camera", 1e-3), world.begin_exposure("sum_camera", 0.02)]
    for exposure in exposures:
        sensor, expected = world.sensors[exposure.role], saved[f"next.{exposure.role}"]
        image = world.finish_exposure(exposure) - sensor.black
        sums = [image[y : y + 23, x : x + 23].sum() for y, x in sensor.corners]
        assert sums == pytest.approx(expected, abs=0.02 * expected.max())
