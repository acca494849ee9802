"""`labctl check`: try every device without switching anything on."""

import contextlib
from functools import partial
from typing import Any

from labctl.benchfile import BenchFile
from labctl.safety import guard
from labctl_drivers.devices import Camera, Device, LightValve, Panel, PowerMeter, Source, Switched

ATTEMPTS = 2


def check_bench(bench_file: BenchFile) -> dict[str, dict[str, Any]]:
    """Each role's `driver`, `ok`, `identity` and `detail`. The bench is left safe."""
    rig, results = bench_file.build_rig(), {}
    with (
        contextlib.nullcontext() if bench_file.simulated else guard(bench_file, rig),
        contextlib.closing(rig),
    ):
        for role, device in rig.devices.items():
            result: dict[str, Any] = {
                "driver": bench_file.devices[role].driver,
                "ok": False,
                "identity": None,
            }
            try:
                result["identity"] = rig.retry(role, device.connect, ATTEMPTS)
                result |= {"detail": rig.retry(role, partial(_exercise, device), ATTEMPTS), "ok": True}
            except Exception as error:  # A lab's own driver can raise anything.
                result["detail"] = str(error).rpartition(f"{role}: ")[2] or type(error).__name__
            results[role] = result
    return results


def _exercise(device: Device[Any]) -> str:
    settings = device.settings
    if device.manual:
        return "labctl cannot make it safe" if isinstance(device, Switched) else ""
    if isinstance(device, Camera):
        device.trigger()
        return f"mean level {device.fetch().mean():.0f} of {device.full_scale}"
    if isinstance(device, PowerMeter):
        return f"reads {1e3 * device.read_power_w():.4g} mW"
    if isinstance(device, Panel):
        device.poll()
    if isinstance(device, Switched):
        was_on = device.is_on()
        if isinstance(device, LightValve):
            device.set_drive(settings.drive_vrms, settings.drive_hz)
        if isinstance(device, Source):
            device.set_power(settings.min_mw)
        if not getattr(settings, "keep_warm", False):
            device.make_safe()
        return "was left on" if was_on else ""
    return ""
