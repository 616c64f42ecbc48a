"""What every request passes, and every response carries."""

from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..reports.page import LIVE
from .access import Access

RESPONSE_HEADERS = {
    "Content-Security-Policy": f"{LIVE.policy}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        await (self._refusal(scope) or self.app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self.access.knows_host(headers.get("host", ""), scope["server"][0]):
            detail = "this server does not go by that host name: --allow-host adds one"
            return JSONResponse({"detail": detail}, 400)
        if not self.access.admits(headers.get("authorization", "")):
            detail = "send the token as `Authorization: Bearer TOKEN`, or as any user's password"
            return JSONResponse(
                {"detail": detail}, 401, {"WWW-Authenticate": 'Basic realm="IntFedSV"'}
            )
        return None
