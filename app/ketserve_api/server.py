"""Serves the application on a socket that is already listening."""

import gc
import socket

import uvicorn

from ketserve_api.app import create_app
from ketserve_api.connections import StalledConnections
from ketserve_api.settings import ApiSettings

_DRAIN_S = 5
_TICKS_A_SECOND = 10


def serve_api(settings: ApiSettings, listener: socket.socket) -> None:
    """Returns after SIGTERM or SIGINT."""
    app = create_app(settings)
    gc.freeze()  # A batch makes enough objects to start several walks over those of the web libraries.
    stalled = StalledConnections(settings.limits)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                await app.state.intake.checkers.keep_one_ready()

        async def on_tick(self, counter: int) -> bool:
            if counter % _TICKS_A_SECOND == 0:
                stalled.close_overdue(self.server_state.connections)
            return await super().on_tick(counter)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.service.store.end_waits()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        http="h11",  # With httptools, which it would take if installed, uvicorn holds headers of any length.
        ws="none",
        log_config=None,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_S,
    )
    Server(config).run([listener])
