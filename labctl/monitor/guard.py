"""Only the monitor's own page may talk to it.

Any site that is open in the same browser can send requests and open websockets to a loopback port, and can
point a name of its own at 127.0.0.1.
"""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, since a tunnel may change it
# Nothing is fetched from elsewhere, and no other page may frame this one to borrow a click.
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def is_own(headers: Headers) -> bool:
    host = headers.get("host", "")
    return (
        bool(OWN_HOST.fullmatch(host))
        and headers.get("origin") in (None, f"http://{host}")
        and headers.get("sec-fetch-site") in (None, "none", "same-origin")
    )


class OwnPageOnly:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = POLICY
            await send(message)

        if scope["type"] == "lifespan" or is_own(Headers(scope=scope)):
            await self.app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            text = "labctl monitor answers only its own page. Type its address into the address bar."
            await PlainTextResponse(text, 403)(scope, receive, send)
