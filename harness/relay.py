"""A TCP relay that stands for the network between a client and a server, and fails on demand."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Self

from .process import HOST, free_port

CHUNK_BYTES = 256 * 1024
MAX_CHUNKS_IN_FLIGHT = 64

# The time at which a chunk is due, and the chunk. An empty chunk is the end of the stream.
Line = asyncio.Queue[tuple[float, bytes]]


class Relay:
    """Forwards `port` to `target_port`, on a thread of its own.

    `delay_ms` is added to each round trip, half in each direction. It is latency only: a stream is as fast as before.
    """

    def __init__(self, target_port: int, *, delay_ms: float = 0) -> None:
        self.target_port = target_port
        self.delay_ms = delay_ms
        self.port = free_port()
        self.refusing = False
        """While true, a new connection is closed at once."""
        self.accepted_connections = 0
        self.reply_bytes = 0
        """Bytes forwarded from the server to its clients."""
        self._connections: dict[asyncio.Task[Any], list[asyncio.StreamWriter]] = {}
        self._silent: set[asyncio.StreamWriter] = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._fault: tuple[int, Callable[[], None]] | None = None

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._thread.start()
        self._listener = self._call(asyncio.start_server(self._serve, HOST, self.port, limit=CHUNK_BYTES))
        return self

    def __exit__(self, *_: object) -> None:
        self._call(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def open_connections(self) -> int:
        return len(self._connections)

    def cut(self, after_bytes: int = 0) -> None:
        """Drops every open connection, now or once the server has sent `after_bytes` more. New ones work."""
        self._call(self._arm(after_bytes, self._drop_connections))

    def stall(self, after_bytes: int = 0) -> None:
        """Stops forwarding until `resume`, now or once the server has sent `after_bytes` more."""
        self._call(self._arm(after_bytes, self._flowing.clear))

    def silence(self, after_bytes: int = 0) -> None:
        """Makes open connections lose all that is sent, as a firewall that has forgotten them would. New ones work."""
        self._call(self._arm(after_bytes, self._silence_connections))

    def resume(self) -> None:
        """Ends a stall and `refusing`, and forgets a fault that has not happened yet."""
        self.refusing = False
        self._call(self._arm(0, self._flowing.set))

    def _call(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _arm(self, after_bytes: int, action: Callable[[], None]) -> None:
        self._fault = (self.reply_bytes + after_bytes, action) if after_bytes else None
        if not after_bytes:
            action()

    def _silence_connections(self) -> None:
        self._silent.update(writer for writers in self._connections.values() for writer in writers)

    def _drop_connections(self) -> None:
        for connection, writers in self._connections.items():
            # Cancelling takes a turn of the loop, in which more bytes could pass.
            for writer in writers:
                writer.transport.abort()
            connection.cancel()

    async def _shut_down(self) -> None:
        self.refusing = True
        self._listener.close()
        self._drop_connections()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        connection = asyncio.current_task()
        assert connection is not None
        self.accepted_connections += 1
        writers = self._connections[connection] = [to_client]
        try:
            if self.refusing:
                raise ConnectionRefusedError
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port, limit=CHUNK_BYTES)
            writers.append(to_server)
            requests, replies = Line(MAX_CHUNKS_IN_FLIGHT), Line(MAX_CHUNKS_IN_FLIGHT)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read(from_client, requests))
                tasks.create_task(self._write(requests, to_server, is_reply=False))
                tasks.create_task(self._read(from_server, replies))
                tasks.create_task(self._write(replies, to_client, is_reply=True))
        except* (OSError, asyncio.CancelledError):
            pass  # One side has gone, or the connection was cut. The aborts tell whoever is left.
        finally:
            for writer in writers:
                writer.transport.abort()
            del self._connections[connection]

    async def _read(self, reader: asyncio.StreamReader, line: Line) -> None:
        while True:
            chunk = await reader.read(CHUNK_BYTES)
            await line.put((self._loop.time() + self.delay_ms / 2000, chunk))
            if not chunk:
                return

    async def _write(self, line: Line, writer: asyncio.StreamWriter, *, is_reply: bool) -> None:
        # With no buffer, `drain` waits for the last byte, so that an abort loses nothing already forwarded.
        writer.transport.set_write_buffer_limits(0)
        while True:
            due, chunk = await line.get()
            await asyncio.sleep(due - self._loop.time())
            if not chunk:
                await self._flowing.wait()
                writer.write_eof()
                return
            while chunk and not writer.is_closing() and writer not in self._silent:
                await self._flowing.wait()
                count = min(len(chunk), self._fault[0] - self.reply_bytes) if is_reply and self._fault else len(chunk)
                writer.write(chunk[:count])
                chunk = chunk[count:]
                if is_reply:
                    self._count_reply(count)
                await writer.drain()

    def _count_reply(self, count: int) -> None:
        self.reply_bytes += count
        if self._fault and self.reply_bytes == self._fault[0]:
            action, self._fault = self._fault[1], None
            action()
