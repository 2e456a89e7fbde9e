"""What a request must satisfy before any of its body is read."""

import asyncio
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 100 << 20
TOO_LARGE = f"The request is larger than the limit of {MAX_BYTES >> 20} MiB."
# Requests with a body that may be in hand at once. More are turned away, so memory has a bound.
MAX_PENDING = 12
STALLED_SECONDS = 30
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src 'self' data:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str | None) -> bool:
    """
    >>> [is_loopback(host) for host in ("localhost", "127.0.0.1", "::1", "0.0.0.0", "localhost.example.org")]
    [True, True, True, False, False]
    """
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guards:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token, self.pending = app, token, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received, unread, posted = 0, True, scope["method"] == "POST"

        async def counted() -> Message:
            nonlocal received, unread
            try:
                message = await asyncio.wait_for(receive(), STALLED_SECONDS if unread else None)
            except TimeoutError:
                raise HTTPException(408, f"The request sent nothing for {STALLED_SECONDS} seconds.") from None
            unread = message.get("more_body", False)
            if (received := received + len(message.get("body", b""))) > MAX_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if refusal := self._refusal(scope["path"], Headers(scope=scope), posted=posted):
            status, detail, headers = refusal
            return await JSONResponse({"detail": detail}, status, headers)(scope, receive, marked)
        self.pending += posted
        try:
            return await self.app(scope, counted, marked)
        finally:
            self.pending -= posted

    def _refusal(self, path: str, headers: Headers, *, posted: bool) -> tuple[int, str, dict[str, str]] | None:
        host, public = headers.get("host", ""), path in ("/", "/health") or path.startswith("/static/")
        try:
            name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}")).netloc
        except ValueError:
            return 400, "The Host or Origin header cannot be read.", {}
        if self.token:
            given = headers.get("authorization", "").encode("latin-1")
            if not public and not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
                return 401, "This service needs its token.", {"WWW-Authenticate": "Bearer"}
        # A page can point its own name at 127.0.0.1, and a browser sends a form anywhere.
        elif (
            not is_loopback(name)
            or origin != host
            or (path != "/" and headers.get("sec-fetch-site", "none") not in ("none", "same-origin"))
        ):
            return 403, "Without a token, only this machine's programs and the service's own page may call it.", {}
        if int(headers.get("content-length", 0)) > MAX_BYTES:
            return 413, TOO_LARGE, {}
        if posted and self.pending >= MAX_PENDING:
            return 503, "The service is busy. Try again in a moment.", {"Retry-After": "2"}
        return None
