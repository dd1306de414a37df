"""Serves the application on a socket that is already listening."""

import gc
import socket

import uvicorn

from ketserve_api.app import create_app
from ketserve_api.settings import ApiSettings

_DRAIN_S = 5


def serve_api(settings: ApiSettings, listener: socket.socket) -> None:
    """Returns after SIGTERM or SIGINT."""
    app = create_app(settings)
    gc.freeze()  # A batch makes enough objects to start several walks over those of the web libraries.

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.service.store.end_waits()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app, ws="none", log_config=None, log_level="warning", server_header=False, timeout_graceful_shutdown=_DRAIN_S
    )
    Server(config).run([listener])
