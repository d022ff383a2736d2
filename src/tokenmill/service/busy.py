"""Trying a request again while the database is busy, which Prefect's client does, but its UI does not.

Many requests read and then write in one transaction. If another has written in between, SQLite refuses at once, however
long its time-out is. The transaction is undone, and Prefect answers 503.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_PAUSES = (0.02, 0.05, *[0.1] * 8, *[0.3] * 20)
_UNAVAILABLE = 503


def retry_when_busy(app: App) -> App:
    """ASGI middleware. The last try's answer goes out, whatever it is."""

    async def retrying(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request: list[Message] = []
        for pause in _PAUSES:
            if await _answered(app, dict(scope), _replaying(request, receive), send):
                return None
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        return await app(scope, _replaying(request, receive), send)

    return retrying


def _replaying(request: list[Message], receive: Receive) -> Receive:
    """Gives what earlier tries have received, and then goes on receiving."""
    earlier = iter(request.copy())

    async def replay() -> Message:
        if (message := next(earlier, None)) is None:
            request.append(message := await receive())
        return message

    return replay


async def _answered(app: App, scope: Message, receive: Receive, send: Send) -> bool:
    busy = False

    async def send_unless_busy(message: Message) -> None:
        nonlocal busy
        busy = busy or message.get("status") == _UNAVAILABLE
        if not busy:
            await send(message)

    try:
        await app(scope, receive, send_unless_busy)
    except Exception:
        if not busy:  # Starlette raises the error again after it has answered
            raise
    return not busy
