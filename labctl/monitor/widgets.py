"""Parts that both pages use. All text goes through `ui.label`, which never reads it as HTML."""

import zlib
from collections.abc import Mapping

from nicegui import ui

from labctl.monitor.mailbox import Shown

STYLE = """
body.body--dark { background: #14171c; font-variant-numeric: tabular-nums; }
.nicegui-content { max-width: 1600px; margin: auto; gap: 12px; }
.box { background: #1d2229; border-radius: 8px; padding: 10px 12px; min-width: 0; }
.boxes { display: grid; gap: 12px; width: 100%;
  grid-template-columns: repeat(auto-fit, minmax(var(--least), 1fr)); }
.faint { color: #9aa3ad; }
.alarm { color: #ff6b6b; }
.text { overflow-wrap: anywhere; white-space: pre-line; }
"""


def boxes(least_width_px: int) -> ui.element:
    return ui.element("div").classes("boxes").style(f"--least: min({least_width_px}px, 100%)")


def box() -> ui.element:
    return ui.element("div").classes("box")


def heading(text: str, simulated: bool) -> None:
    ui.label(text).classes("text-xl text")
    if simulated:
        ui.badge("simulated", color="amber", text_color="black")


class Pictures:
    """A picture for each panel and camera."""

    def __init__(self, least_width_px: int, only: str = "") -> None:
        self._grid, self._only = boxes(least_width_px), only
        self._tiles: dict[str, Shown] = {}
        self._parts: dict[str, tuple[ui.interactive_image, ui.label]] = {}

    def show(self, tiles: Mapping[str, Shown]) -> None:
        tiles = {role: tile for role, tile in tiles.items() if self._only in role}
        if tiles.keys() != self._tiles.keys():
            self._grid.clear()
            with self._grid:
                self._parts = {role: self._build(role, tile) for role, tile in tiles.items()}
        elif tiles == self._tiles:
            return
        self._tiles = tiles
        for role, tile in tiles.items():
            picture, caption = self._parts[role]
            picture.set_source(_address(role, tile))
            caption.set_text(tile.caption)
            caption.classes(replace=f"text-xs mt-1 {'alarm' if tile.saturated else 'faint'}")

    @staticmethod
    def _build(role: str, tile: Shown) -> tuple[ui.interactive_image, ui.label]:
        with box().props(f"data-role={role}"):
            ui.label(tile.title).classes("mb-1")
            return ui.interactive_image(_address(role, tile)).classes("w-full max-w-3xl"), ui.label()


def _address(role: str, tile: Shown) -> str:
    return f"/tile/{role}?v={zlib.crc32(tile.jpeg)}"
