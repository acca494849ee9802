"""The window of `labctl align`.

It has a process of its own: the panels' windows take all of their process's events and hide its pointer,
and they may be on another X display than the person.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from labctl.align.aligner import Aligner, View
from labctl.align.keys import ARROWS, QUIT, press
from labctl.align.sheet import SIZE_PX, draw_sheet
from labctl_drivers.devices import Panel
from labctl_drivers.errors import Refusal
from labctl_drivers.window import SDL_HINTS, WindowSettings, monitors, pygame  # type: ignore[attr-defined]

SHORTEST_FRAME_S = 0.05
BORDER_PX = 40
"""Left free round the window, for its title bar and a task bar."""
SMALLEST_PX = (480, 300)
OTHER_WAYS = "Use --save PNG or --json, or `labctl monitor --bench B` and a browser"


def align_in_window(aligner: Aligner) -> View:
    """Work the bench until the window is closed. The light comes on only once the window is there."""
    settings = [panel.settings for panel in aligner.rig.of_kind(Panel).values()]
    with _window_process([each for each in settings if isinstance(each, WindowSettings)]) as window:
        aligner.change(lit=True)
        while True:
            view = aligner.frame()
            try:
                window.send(view)
                wait_s = SHORTEST_FRAME_S
                while window.poll(wait_s):
                    if (key := window.recv()) in QUIT:
                        return view
                    press(aligner, key)
                    wait_s = 0
            except EOFError, OSError:
                return view


@contextlib.contextmanager
def _window_process(panels: Sequence[WindowSettings]) -> Iterator[Any]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_show, args=(theirs, panels), daemon=True)
    process.start()
    theirs.close()
    try:
        try:
            problem = ours.recv()
        except EOFError:
            problem = "the window could not be opened"
        if problem:
            raise Refusal(f"{problem}. {OTHER_WAYS}")
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()


def free_place(screens: Sequence[pygame.Rect], taken: Sequence[pygame.Rect]) -> pygame.Rect:
    """The largest place for the window that lies on one screen and clear of every panel."""
    areas = list(screens)
    for panel in taken:
        areas = [part for area in areas for part in _around(panel, area)]
    sizes = [
        pygame.Rect(0, 0, min(SIZE_PX[0], area.w - 2 * BORDER_PX), min(SIZE_PX[1], area.h - 2 * BORDER_PX))
        for area in areas
    ]
    places = [
        size.move_to(center=area.center)
        for size, area in zip(sizes, areas, strict=True)
        if size.w >= SMALLEST_PX[0] and size.h >= SMALLEST_PX[1]
    ]
    if not places:
        raise Refusal("the panels leave no room on any screen for a window")
    return max(places, key=lambda place: place.w * place.h)


def _around(panel: pygame.Rect, area: pygame.Rect) -> list[pygame.Rect]:
    if not area.colliderect(panel):
        return [area]
    hole = panel.clip(area)
    return [
        pygame.Rect(area.x, area.y, hole.left - area.x, area.h),
        pygame.Rect(hole.right, area.y, area.right - hole.right, area.h),
        pygame.Rect(area.x, area.y, area.w, hole.top - area.y),
        pygame.Rect(area.x, hole.bottom, area.w, area.bottom - hole.bottom),
    ]


def _open_window(panels: Sequence[WindowSettings]) -> pygame.Window:
    os.environ.update(SDL_HINTS)
    if sys.platform == "linux":
        os.environ["SDL_VIDEODRIVER"] = "x11"  # as the panels are, so that places mean the same
    with contextlib.suppress(pygame.error):
        pygame.display.init()
    if not pygame.display.get_init() or pygame.display.get_driver() in ("offscreen", "dummy"):
        raise Refusal("there is no display for the live view")
    screens = monitors()
    taken = [
        pygame.Rect(panel.x or 0, panel.y or 0, panel.width, panel.height)
        if panel.monitor is None
        else screens[panel.monitor]
        for panel in panels
        if panel.display in (None, os.environ.get("DISPLAY"))
    ]
    place = free_place(screens, taken)
    return pygame.Window("labctl align", place.size, place.topleft, resizable=True)


def _show(bench: Any, panels: Sequence[WindowSettings]) -> None:
    """The window's process. It takes views, gives keys, and ends with the program that works the bench."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        window = _open_window(panels)
    except (Refusal, pygame.error) as problem:
        bench.send(str(problem))
        return
    views: deque[View] = deque(maxlen=1)

    def receive() -> None:  # apart from the drawing, so that a window being dragged never holds the bench up
        with contextlib.suppress(EOFError, OSError):
            while True:
                views.append(bench.recv())

    receiver = threading.Thread(target=receive, daemon=True)
    receiver.start()
    with contextlib.suppress(OSError):
        bench.send("")
        while receiver.is_alive():
            for event in [pygame.event.wait(20), *pygame.event.get()]:
                if key := _key_of(event):
                    bench.send(key)
            if views:
                draw_sheet(window.get_surface(), views.pop(), with_keys=True)
                window.flip()


def _key_of(event: pygame.event.Event) -> str:
    if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
        return QUIT[0]
    if event.type != pygame.KEYDOWN:
        return ""
    name = pygame.key.name(event.key)
    if name in (*ARROWS, *QUIT):
        return name
    # Caps Lock must not turn "less power" into "more".
    return str(event.unicode.upper() if event.mod & pygame.KMOD_SHIFT else event.unicode.lower())
