"""uvicorn, set up for Berth."""

import asyncio
import gc
import logging
import socket
from typing import cast

import uvicorn

from app.cli.connections import ConnectionLimit
from app.engine.clock import Clock, system_clock
from app.main import create_app
from app.settings import Settings
from berth.open_files import raise_file_limit

logger = logging.getLogger(__name__)
_GRACE_SECONDS = 20
_KEEP_ALIVE_SECONDS = 75


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, host: str, port: int, clock: Clock = system_clock) -> None:
        self.app = create_app(settings, clock)
        super().__init__(
            uvicorn.Config(
                self.app,
                host=host,
                port=port,
                lifespan="on",
                http=cast(type[asyncio.Protocol], ConnectionLimit()),
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,  # nothing here reads the address or the scheme that a proxy reports
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )

    @property
    def url(self) -> str:
        host, port, *_ = self.servers[0].sockets[0].getsockname()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        raise_file_limit()
        await super().startup(sockets)
        if not gc.isenabled():
            gc.freeze()  # no collection need look at the libraries again
            gc.set_threshold(50_000, 4, 100)  # the ledger is many long-lived objects and makes no cycles
            gc.enable()
        if self.started:
            logger.info("Berth is serving at %s", self.url)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn waits for what is in flight, so long polls and streams are told to finish first."""
        self.app.state.writer.end_watches()
        await super().shutdown(sockets)
