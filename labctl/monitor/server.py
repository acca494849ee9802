"""The web server, on loopback and in a thread of its own."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Response
from nicegui import ui

from labctl.monitor.align_page import align_page
from labctl.monitor.guard import OwnPageOnly
from labctl.monitor.hub import Hub
from labctl.monitor.run_page import run_page
from labctl.monitor.widgets import STYLE
from labctl_drivers.errors import Refusal

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8750
REFRESH_S = 0.25


def listen(port: int | None) -> socket.socket:
    """With no port named, the usual one, or else any that is free."""
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        raise Refusal(f"cannot listen on port {port} ({error.strerror}): choose another --port") from error


def _build_app(hub: Hub) -> OwnPageOnly:
    app = FastAPI(openapi_url=None)

    # Browsers fetch the pictures at their own pace, so nothing piles up behind a slow one.
    @app.get("/tile/{role}")
    async def tile(role: str) -> Response:
        found = hub.tiles.get(role)
        if not found:
            return Response(status_code=404)
        return Response(found.jpeg, media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    @ui.page("/")
    def page() -> None:
        ui.add_css(STYLE)
        run = hub.run
        update = run_page(run) if run else align_page(hub)

        def refresh() -> None:
            hub.note_page()
            if hub.run is run:
                update()
            else:
                timer.cancel()
                ui.navigate.reload()

        timer = ui.timer(REFRESH_S, refresh)

    ui.run_with(app, title="labctl monitor", dark=True, show_welcome_message=False)
    return OwnPageOnly(app)


@contextmanager
def serving(hub: Hub, listener: socket.socket) -> Iterator[str]:
    """Serve the page, and give its address."""
    config = uvicorn.Config(
        _build_app(hub),
        loop="asyncio",
        http="h11",
        ws="wsproto",
        log_level="error",
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise Refusal("the monitor's web server did not start")
            time.sleep(0.02)
        yield url
    finally:
        server.should_exit = True
        thread.join(3)
