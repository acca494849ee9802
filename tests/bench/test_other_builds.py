"""Benches of other builds, and with the traits of real parts. None has a [lenslets] table."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import labctl
from labctl.bench import acceptance
from labctl.benchfile import merge, parse_bench
from labctl.runs.starting import estimate
from labctl.twin import twin_document
from labctl_calibration.model.valve import Hysteresis

pytestmark = pytest.mark.slow

SMALL = {
    "base": "sim-square",
    "devices": {role: {"width": 320, "height": 240} for role in ("input_panel", "weight_panel")},
    "simulation": {
        "lenslets": {"columns": 6, "rows": 4, "pitch_px": 48.5},
        "cameras": {"width": 240, "height": 180, "max_rate_hz": 25},
    },
}
NO_VALVE = {"without": ["valve", "read_source", "read_shutter", "valve_camera"]}


def simulating(**tables):
    return {"simulation": tables}


def input_panel(width, height, **alignment):
    return {"devices": {"input_panel": {"width": width, "height": height}}, **simulating(alignment=alignment)}


BUILDS = {
    "hexagonal": simulating(lenslets={"lattice": "hexagonal", "rows": 5, "pitch_px": 46, "angle_deg": -11}),
    "turned": simulating(
        lenslets={"angle_deg": 38, "rows": 5, "columns": 5, "pitch_px": 40}, cameras={"rotation_deg": 100}
    ),
    "coarse input": input_panel(90, 70, magnification=3.9, rotation_deg=0.39),
    "fine input": input_panel(1000, 1300, magnification=0.26, rotation_deg=-90.7, mirrored=True),
    "bent": input_panel(260, 200, magnification=1.3, rotation_deg=172, distortion=0.02, keystone=-0.02),
    "overhang": input_panel(230, 240, rotation_deg=2),
    "binary inputs": merge(
        input_panel(640, 480, magnification=0.55), simulating(panels={"input_kind": "dmd"})
    ),
    "binary weights": simulating(panels={"weight_kind": "dmd"}),
    "shared": {"optics": {"inputs": "shared"}, **input_panel(160, 160, magnification=0.35, max_shift_px=2)},
    "strips": simulating(
        lenslets={
            "lattice": "strips",
            "rows": 10,
            "columns": 1,
            "pitch_px": 19,
            "strip_length_px": 280,
            "angle_deg": 6,
        },
        cameras={"spot_sigma_px": 2, "spot_aspect": 3},
    ),
    "imaging": {"optics": {"summing": "camera"}, **NO_VALVE},
    "ring spots": simulating(cameras={"spot_shape": "ring"}),
    "double spots": simulating(cameras={"spot_shape": "double"}),
}
BUILDS["strips on whole pixels"] = merge(BUILDS["strips"], simulating(lenslets={"angle_deg": 0}))
BUILDS["shared strips"] = merge(BUILDS["strips"], {"optics": {"inputs": "shared"}})
TRAITS = {
    "grey curve by place": simulating(panels={"curve_variation": 0.08}),
    "pixels that disturb each other": simulating(panels={"pixel_crosstalk": 0.4}),
    "defocus": simulating(alignment={"blur_px": 1.3}),
    "round lenslets": simulating(lenslets={"diameter": 0.95, "vignetting": 0.3}),
    "glare on the cameras": simulating(cameras={"glare": 0.15, "crosstalk": 0.03}),
    "glare on the valve": simulating(
        valve={"glare": 0.05, "crosstalk": 0.01}, lenslets={"leakage_spread": 0.5}
    ),
    "gamma": simulating(cameras={"gamma": 2.2}),
    "compression": simulating(cameras={"compression": 0.1}),
    "10 bits of 16": simulating(cameras={"bits": 16, "data_bits": 10}),
    "the top 12 bits": simulating(cameras={"bits": 16, "data_bits": 12, "data_alignment": "high"}),
    "wandering black": simulating(cameras={"black_wander": 0.003, "black_wander_s": 20}),
    "spots of unlike shape": simulating(valve={"shape_rms": 0.2}),
    "hysteresis": simulating(valve={"hysteresis": 0.03}),
}


def opened(*tables):
    return labctl.open_bench(functools.reduce(merge, [SMALL, *tables]))


def errors_percent(bench):
    """Against numpy: of products, and of the valve about its own best curve."""
    rng, errors = np.random.default_rng(3), []
    for fan_in in (5, 40):
        weights, inputs = rng.random((30, fan_in)), rng.random((8, fan_in)) * rng.random((8, 1))
        errors.append(
            np.sqrt(np.mean((bench.multiply(weights, inputs) - inputs @ weights.T) ** 2))
            / (inputs @ weights.T).max()
        )
    if "valve" not in bench.rig:
        return 100 * max(errors), 0
    weights, inputs = rng.normal(0, 3**0.5, (24, 16)), rng.random((12, 16))
    biases = weights.sum(axis=1) / 2 - 2.75
    sums, outputs = (
        np.clip(inputs @ weights.T - biases, 0, 8).ravel(),
        bench.layer(weights, biases, inputs).ravel(),
    )
    curve = np.polynomial.Chebyshev.fit(sums, outputs, 8)(sums)
    return 100 * max(errors), 100 * np.std(outputs - curve) / np.ptp(curve)


@pytest.mark.parametrize("build", BUILDS)
def test_a_bench_of_another_build_is_found_out_and_computes(build):
    with opened(BUILDS[build]) as bench:
        summary = bench.calibrate()
        product, valve = errors_percent(bench)
        assert bench.health()["retries"] == 0
    assert summary.figures["frames"] <= 1500
    assert product <= (1 if "binary" in build else 0.4) and valve <= (6 if "binary" in build else 4)
    assert summary.product_error_percent > product / 2


@pytest.mark.parametrize("trait", TRAITS)
def test_a_trait_of_real_parts_is_corrected(trait):
    with opened(TRAITS[trait]) as bench:
        product, valve = errors_percent(bench)
        assert bench.figures["host_sums_valve_error_percent"] <= 1.5
    assert product <= 0.35 and valve <= 3


def test_hysteresis_is_compensated_and_its_memory_goes_into_a_checkpoint():
    def valve_error():
        return acceptance.valve_error(bench, 16, "host", np.random.default_rng(0), 12)

    with opened(simulating(valve={"hysteresis": 0.06})) as bench:
        bench.calibrate()
        state, file, compensated = bench.state(), bench.calibration.file, valve_error()
        bench.restore(state, file)
        assert valve_error() == compensated
        stage = bench.stages[0]
        assert stage.calibration.valve.hysteresis.lag == pytest.approx(0.06, rel=0.25)
        stage.calibration.valve = replace(stage.calibration.valve, hysteresis=Hysteresis())
        assert compensated < 0.6 * valve_error()


def test_the_geometry_is_measured_and_a_twin_copies_it():
    truth = {"magnification": 1.3, "rotation_deg": 172.0, "distortion": 0.02, "keystone": -0.02}
    slow_panels = {"devices": {role: {"refresh_hz": 30} for role in ("input_panel", "weight_panel")}}
    with opened(
        BUILDS["bent"], BUILDS["hexagonal"], slow_panels, simulating(alignment={"mirrored": True})
    ) as bench:
        bench.calibrate()
        twin, relay = parse_bench(twin_document(bench.calibration)), bench.rig.world.stages[0].panels.relay
    alignment, lenslets = twin.simulation.alignment, twin.simulation.lenslets
    assert {name: getattr(alignment, name) for name in truth} == pytest.approx(truth, abs=0.006, rel=1e-3)
    assert alignment.mirrored and alignment.shift_px == pytest.approx(relay.shift_px, abs=0.3)
    assert (lenslets.lattice, lenslets.rows, lenslets.columns) == ("hexagonal", 5, 6)
    assert (lenslets.pitch_px, lenslets.angle_deg) == pytest.approx((46, -11), abs=0.7)
    assert twin.simulation.panels.latency_refreshes == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("build", ["binary inputs", "shared", "strips", "imaging"])
def test_the_twin_of_another_build_calibrates_alike(build):
    with opened(BUILDS[build]) as bench:
        optics, document = bench.calibrate().figures["optics"], twin_document(bench.calibration)
    document["simulation"]["cameras"]["max_rate_hz"] = 25
    with labctl.open_bench(document) as twin:
        copied = twin.calibrate().figures["optics"]
    assert (copied["lattice"], copied["binary_panels"]) == (optics["lattice"], optics["binary_panels"])
    assert copied["usable_lenslets"] == pytest.approx(optics["usable_lenslets"], rel=0.25)


@pytest.mark.parametrize("build", ["shared", "imaging"])
def test_a_run_says_which_steps_were_optical_and_takes_the_frames_that_it_planned(build, tmp_path):
    document = merge(SMALL, BUILDS[build])
    plan = estimate("wine", document, epochs=2)
    result = labctl.train("wine", document, epochs=2, out=tmp_path / "run")
    assert result["test_error_percent"] < 15
    assert result["frames"] == pytest.approx(plan["frames"], abs=2)
    assert (result["steps"]["products"], result["steps"]["sums"]) == (
        "optical",
        "host" if build == "imaging" else "optical",
    )


def test_a_stated_fan_in_gives_larger_cells_and_fewer_frames():
    with opened() as plain, opened({"calibration": {"fan_in": 16}}) as narrow:
        wide, few = (bench.calibrate(force=True).figures for bench in (plain, narrow))
    assert 17 <= few["optics"]["cells"] < 30 and few["frames"] < wide["frames"] - 80
    assert few["product_error_percent"] < 1.5 * wide["product_error_percent"]


def test_deep_panels_are_given_sixteen_bits(monkeypatch):
    with opened() as bench:
        bench.calibrate()
        panel, seen = bench.rig.devices["weight_panel"], []
        monkeypatch.setattr(panel, "bits", 10)
        show = panel._show
        monkeypatch.setattr(
            panel, "_show", lambda image: show(seen.append(image) or (image / 257).round().astype(np.uint8))
        )
        bench.use(bench.calibration)
        assert bench.multiply([[0.3, 0.7]], [[1, 0.5]]) == pytest.approx(0.65, abs=0.01)
    assert seen[-1].dtype == np.uint16 and np.any(seen[-1] % 257)


@pytest.mark.parametrize(
    ("build", "said", "advice"),
    [
        ("imaging", {"summing": "lenslets"}, 'set optics.summing = "camera"'),
        ("strips", {"summing": "camera"}, "leave out optics.summing"),
        ("shared", {"inputs": "own"}, 'set optics.inputs = "shared"'),
        ("shared strips", {"inputs": "own"}, 'set optics.inputs = "shared"'),
        ("strips on whole pixels", {"inputs": "shared"}, 'set optics.inputs = "own"'),
    ],
)
def test_a_bench_file_that_names_another_build_is_told_the_right_one(build, said, advice, monkeypatch):
    with opened(BUILDS[build], NO_VALVE) as bench:
        monkeypatch.setattr(bench, "stage_devices", [bench.stage_devices[0].model_copy(update=said)])
        with pytest.raises(labctl.DeviceFault, match=advice):
            bench.calibrate(force=True)
