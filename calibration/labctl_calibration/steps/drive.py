"""The valve over a grid of drive voltages and frequencies, to choose its operating point."""

import numpy as np

from labctl_calibration.context import CalibrationContext
from labctl_calibration.fitting.valve_hysteresis import hysteresis_of
from labctl_calibration.model.calibration import DriveSweep, Raw, StageCalibration
from labctl_calibration.model.valve import threshold_of
from labctl_calibration.valve_writers import valve_writer
from labctl_drivers.devices import LightValve

VOLTAGE_FACTORS = (0.5, 0.63, 0.8, 1.0, 1.25, 1.6, 2.0)
FREQUENCY_FACTORS = (1 / 3, 1.0, 3.0)
THRESHOLDS = np.r_[0, np.geomspace(1 / 6, 8, 11)]
AS_GOOD = 0.99


def measure(context: CalibrationContext) -> Raw:
    """The grid lies round the bench file's drive, within its limits."""
    valve = context.rig.get(context.roles.valve, LightValve)
    limits = valve.settings
    context.rig.drive(context.roles.valve, limits.drive_vrms, limits.drive_hz)
    writer = valve_writer(context)
    levels = np.minimum(THRESHOLDS * writer.find_threshold(), writer.most)
    voltages = np.unique(
        np.minimum(np.multiply(VOLTAGE_FACTORS, limits.drive_vrms).round(3), limits.max_vrms)
    )
    frequencies = np.clip(
        np.multiply(FREQUENCY_FACTORS, limits.drive_hz).round(1), limits.min_hz, limits.max_hz
    )
    drives = [
        (vrms, hz)
        for hz in ([limits.drive_hz] if valve.fixed_hz else np.unique(frequencies))
        for vrms in voltages
    ]
    ups, downs = [], []
    for drive_vrms, drive_hz in drives:
        context.rig.drive(context.roles.valve, float(drive_vrms), float(drive_hz))
        light, up = writer.sweep(levels)
        ups.append(up)
        downs.append(writer.sweep(levels[::-1])[1][::-1])
    return {
        "drives": np.array(drives),
        "given": np.array([limits.drive_vrms, limits.drive_hz]),
        "light": np.median(light, axis=1),
        "up": np.array(ups),
        "down": np.array(downs),
    }


def fit(raw: Raw, calibration: StageCalibration) -> DriveSweep:
    """The best drive has the widest span. Of those as good, the nearest to the bench file's is taken."""
    curves = np.median(raw["up"] + raw["down"], axis=2) / 2
    ends = np.sort(curves[:, [0, -1]], axis=1)
    span = ends[:, 1] - ends[:, 0]
    distance = np.abs(np.log(raw["drives"] / raw["given"])).sum(axis=1)
    return DriveSweep(
        drive_vrms=raw["drives"][:, 0],
        drive_hz=raw["drives"][:, 1],
        threshold=np.array([threshold_of(raw["light"], curve) for curve in curves]),
        span=span,
        contrast=ends[:, 1] / np.maximum(ends[:, 0], 1e-6 * ends[:, 1]),
        hysteresis=np.array(
            [hysteresis_of(up, down) for up, down in zip(raw["up"], raw["down"], strict=True)]
        ),
        best=int(np.argmin(np.where(span >= AS_GOOD * span.max(), distance, np.inf))),
    )
