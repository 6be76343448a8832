"""A Prefect server on loopback: `python -m farzi.flows.server --host HOST --port PORT`."""

import asyncio

import typer
import uvicorn
from prefect.server.api.server import create_app
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_TRIES, _PAUSE_SECONDS = 20, 0.2


def patient(app: ASGIApp) -> ASGIApp:
    """Repeat a request that met a locked database.

    Prefect answers it with 503, after which its Python client tries again and its pages do not.
    """

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        for _ in range(_TRIES):
            answer = await _answer(app, scope, body, receive)
            if answer[0]["status"] != 503:
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        for message in answer:
            await send(message)
        return None

    return handle


async def _answer(app: ASGIApp, scope: Scope, body: bytes, receive: Receive) -> list[Message]:
    unread, answer = [{"type": "http.request", "body": body}], list[Message]()

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    async def keep(message: Message) -> None:
        answer.append(message)

    try:
        await app(dict(scope), again, keep)
    except Exception:  # The app has logged it, and raises it again after its answer.
        if not answer:
            raise
    return answer


def serve(host: str = "127.0.0.1", port: int = 4200) -> None:
    """Run the server, with its pages and its services, until it is interrupted."""
    uvicorn.run(patient(create_app(final=True)), host=host, port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(serve)
