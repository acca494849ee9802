"""A panel that is attached as a monitor: a borderless window, pixel for pixel."""

import _thread
import contextlib
import ctypes
import os
import sys
import time
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from labctl_drivers.devices import Panel, PanelImage
from labctl_drivers.environment import environment
from labctl_drivers.errors import DeviceFault, PanelLost, Refusal
from labctl_drivers.settings import PanelSettings

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

from labctl_drivers.x11 import XWatch, pretend_unmapped

SDL_HINTS = {
    "SDL_FRAMEBUFFER_ACCELERATION": "0",  # No GPU filtering, and an image takes an eighth of the time.
    "SDL_WINDOWS_DPI_AWARENESS": "permonitorv2",
    "SDL_WINDOW_NO_ACTIVATION_WHEN_SHOWN": "1",  # The keyboard stays with the console.
    "SDL_NO_SIGNAL_HANDLERS": "1",
}
CENTRED_ON_MONITOR = 0x2FFF0000  # SDL_WINDOWPOS_CENTERED_DISPLAY(0)
REOPEN_EVERY_S = 0.5
GREYS = [(level, level, level) for level in range(256)]
LOSSES = {
    pygame.WINDOWCLOSE: "closed",
    pygame.WINDOWHIDDEN: "hidden, minimised or destroyed",
    pygame.WINDOWMINIMIZED: "hidden, minimised or destroyed",
}
_open_panels: list[WindowPanel] = []
_x_watch = XWatch()


class WindowSettings(PanelSettings):
    monitor: int | None = Field(None, ge=0)
    """A monitor of exactly the panel's size, from 0."""
    x: int | None = None
    y: int | None = None
    """Or the panel's top left corner on the desktop."""
    display: str | None = None
    """An X display such as ":1", if not the usual one."""

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        given = self.monitor is not None, self.x is not None, self.y is not None
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError("give either monitor, or both x and y")
        return self

    def lock_key(self) -> str:
        return f"window {self.display or ''} {self.monitor} {self.x} {self.y}"


class WindowPanel(Panel[WindowSettings]):
    """All windows belong to the thread that connects them."""

    Settings = WindowSettings
    _window: pygame.Window | None = None
    _loss = ""
    _reopen_at_s = 0.0

    def connect(self) -> str:
        self.close()
        self._canvas = pygame.Surface(self.shape[::-1], depth=8)
        try:
            if any(panel.settings.display != self.settings.display for panel in _open_panels):
                raise Refusal(f"{self.role}: all panels must have the same display")
            if not _open_panels:
                _start_video(self.role, self.settings.display)
            self._canvas.set_palette(GREYS)
            self._open()
        except BaseException:
            self.close()
            raise
        _open_panels.append(self)
        return f"window of {self.settings.width}x{self.settings.height}"

    def close(self) -> None:
        self._destroy()
        if self in _open_panels:
            _open_panels.remove(self)
        if not _open_panels:
            _stop_video()

    def _show(self, image: PanelImage) -> None:
        self._canvas = pygame.image.frombuffer(np.ascontiguousarray(image).data, self.shape[::-1], "P")
        self._canvas.set_palette(GREYS)
        self._draw()

    def poll(self) -> None:
        _handle_events()
        if self._window and not self._loss and self._actual_rect() != self._rect:
            self._loss = "moved or resized"
        if self._loss:
            self._recover()

    def _handle(self, event_type: int) -> None:
        if event_type in LOSSES:
            self._loss = LOSSES[event_type]
        elif event_type == pygame.WINDOWEXPOSED:
            self._draw()

    def _recover(self) -> None:
        """Report the loss, so that the light goes off first; open a new window on a later poll."""
        loss = f"{self.role}: its window was {self._loss}"
        if not self._reopen_at_s:
            self._reopen_at_s = time.monotonic() + REOPEN_EVERY_S
        if time.monotonic() < self._reopen_at_s:
            raise PanelLost(loss)
        try:
            self._open()
        except (DeviceFault, Refusal) as error:
            self._reopen_at_s = time.monotonic() + REOPEN_EVERY_S
            raise PanelLost(f"{loss}, and cannot be put back: {error}") from error

    def _draw(self) -> None:
        if self._window and not self._loss:
            try:
                self._window.get_surface().blit(self._canvas, (0, 0))
                self._window.flip()
            except pygame.error as error:
                self._loss = f"lost ({error})"

    def _open(self) -> None:
        self._destroy()
        if _x_watch.is_cut or not pygame.display.get_init():
            for panel in _open_panels:
                panel._destroy()
                panel._loss = panel._loss or "destroyed"
            _stop_video()
            _start_video(self.role, self.settings.display)
        try:
            self._rect = self._place(monitors())
            self._window = pygame.Window(
                f"labctl {self.role}",
                self._rect.size,
                self._rect.topleft,
                borderless=True,
                always_on_top=True,
            )
            if sys.platform == "linux":
                _x_watch.watch_connection(self._window)
            pygame.mouse.set_visible(False)
            pygame.event.pump()
            surface = self._window.get_surface()
        except pygame.error as error:
            raise DeviceFault(f"{self.role}: cannot open a window: {error}") from error
        if self._actual_rect() != self._rect or surface.get_size() != self._rect.size:
            raise DeviceFault(
                f"{self.role}: the desktop put the window at {_describe(self._actual_rect())}, not "
                f"{_describe(self._rect)}. Turn off display scaling and window tiling on that monitor"
            )
        if surface.get_bitsize() < 24:
            raise DeviceFault(f"{self.role}: the display cannot show 256 greys. Set it to 24-bit colour")
        self._loss, self._reopen_at_s = "", 0.0
        self._draw()

    def _place(self, screens: list[pygame.Rect]) -> pygame.Rect:
        settings, size = self.settings, self.shape[::-1]
        listing = "; ".join(f"monitor {index} is {_describe(screen)}" for index, screen in enumerate(screens))
        if settings.monitor is None:
            rect = pygame.Rect((settings.x or 0, settings.y or 0), size)
            if not any(screen.contains(rect) for screen in screens):
                raise Refusal(f"{self.role}: {_describe(rect)} does not lie on one monitor ({listing})")
        elif settings.monitor < len(screens) and screens[settings.monitor].size == size:
            rect = screens[settings.monitor]
        else:
            raise Refusal(
                f"{self.role}: there is no monitor {settings.monitor} of {size[0]}x{size[1]} ({listing}). "
                "Extend the desktop onto the panel, in its native mode"
            )
        for other in _open_panels:
            if other is not self and other._rect.colliderect(rect):
                raise Refusal(f"{self.role}: its window would cover that of {other.role} ({listing})")
        return rect

    def _actual_rect(self) -> pygame.Rect:
        assert self._window
        return pygame.Rect(self._window.position, self._window.size)

    def _destroy(self) -> None:
        window, self._window = self._window, None
        if window:
            if sys.platform == "linux":
                pretend_unmapped(window)
            window.destroy()


def _handle_events() -> None:
    for event in pygame.event.get() if pygame.display.get_init() else ():
        if event.type == pygame.KEYDOWN and event.key == pygame.K_c and event.mod & pygame.KMOD_CTRL:
            _thread.interrupt_main()  # A click, or an X11 window manager, has given a panel the keyboard.
        for panel in _open_panels:
            if panel._window and getattr(event, "window", None) is panel._window:
                panel._handle(event.type)
    if _x_watch.is_cut:
        for panel in _open_panels:
            panel._loss = "destroyed"


def monitors() -> list[pygame.Rect]:
    """pygame gives only sizes, so each origin is found by centring a hidden window of that size."""
    rects = []
    for index, size in enumerate(pygame.display.get_desktop_sizes()):
        probe = pygame.Window("labctl", size, (CENTRED_ON_MONITOR | index,) * 2, hidden=True, borderless=True)
        rects.append(pygame.Rect(probe.position, size))
        probe.destroy()
    return rects


def _describe(rect: pygame.Rect) -> str:
    return f"{rect.width}x{rect.height} at x = {rect.x}, y = {rect.y}"


def _start_video(role: str, display: str | None) -> None:
    os.environ.update(SDL_HINTS)
    if sys.platform == "win32":
        ctypes.windll.user32.DisableProcessWindowsGhosting()  # Or a long wait turns the picture white.
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # Without Xlib there is no display either.
            _x_watch.start()
    # Wayland does not let a program place its windows, and SDL falls back to drawing nowhere.
    wanted = {"SDL_VIDEODRIVER": "x11"} if sys.platform == "linux" else {}
    with environment(wanted | ({"DISPLAY": display} if display else {})), contextlib.suppress(pygame.error):
        pygame.display.init()
    if not pygame.display.get_init() or pygame.display.get_driver() in ("offscreen", "dummy"):
        _stop_video()
        where = f"X display {display}" if display else "display"
        raise DeviceFault(f"{role}: there is no {where}. Run on the bench's own desktop (X11 on Linux)")


def _stop_video() -> None:
    pygame.display.quit()
    _x_watch.stop()
