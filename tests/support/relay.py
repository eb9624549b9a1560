"""A network between a client and a daemon, which a test can cut or stall."""

import asyncio
import contextlib
import socket


class Relay:
    def __init__(self, daemon):
        self.accepted = 0
        self.bytes_to_daemon = 0
        self.flowing = asyncio.Event()  # while it is clear, no byte passes
        self.flowing.set()
        self.lead_to(daemon)
        self.connections = set()

    def lead_to(self, daemon):
        self._path = daemon.address.removeprefix("unix:")

    async def cut(self):
        for connection in self.connections:
            connection.cancel()
        await asyncio.gather(*self.connections, return_exceptions=True)

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.cut()

    def _accept(self, reader, writer):
        self.accepted += 1
        connection = asyncio.create_task(self._relay(reader, writer))
        self.connections.add(connection)
        connection.add_done_callback(self.connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _relay(self, from_client, to_client):
        from_daemon, to_daemon = await asyncio.open_unix_connection(self._path)
        with contextlib.closing(to_daemon):
            await asyncio.gather(
                self._copy(from_client, to_daemon), self._copy(from_daemon, to_client)
            )

    async def _copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await self.flowing.wait()
                if writer.get_extra_info("socket").family == socket.AF_UNIX:
                    self.bytes_to_daemon += len(data)
                writer.write(data)
