"""The places that a device can take on a bench."""

from dataclasses import dataclass
from typing import Any

from labctl_drivers.devices import Camera, Device, LightValve, Panel, PowerMeter, Shutter, Source


@dataclass(frozen=True)
class StageRoles:
    """The roles that make up one stage of panels, lenslets and valve."""

    write_source: str
    input_panel: str | None
    weight_panel: str
    sum_camera: str
    valve: str
    read_source: str
    valve_camera: str


FIRST_STAGE = StageRoles(
    "write_source", "input_panel", "weight_panel", "sum_camera", "valve", "read_source", "valve_camera"
)
# The first valve's read beam writes the second stage of a cascade.
SECOND_STAGE = StageRoles(
    "read_source", None, "weight_panel_2", "sum_camera_2", "valve_2", "read_source_2", "valve_camera_2"
)

SHUTTER_OF = {
    "write_source": "write_shutter",
    "read_source": "read_shutter",
    "read_source_2": "read_shutter_2",
}

ROLES: dict[str, type[Device[Any]]] = {
    role: kind
    for kind, roles in (
        (Panel, ("input_panel", "weight_panel", "weight_panel_2")),
        (Camera, ("sum_camera", "valve_camera", "sum_camera_2", "valve_camera_2")),
        (LightValve, ("valve", "valve_2")),
        (Source, tuple(SHUTTER_OF)),
        (Shutter, (*SHUTTER_OF.values(), "bias_shutter")),
        (PowerMeter, ("power_meter", "output_meter")),
    )
    for role in roles
}
