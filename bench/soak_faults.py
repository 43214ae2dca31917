"""The writes and the faults of the soak. One thread makes both, so that no fault leaves a write's outcome unknown."""

import random
import signal
import time
from collections import Counter
from threading import Event

from harness import Relay, Riffle

from .soak_engines import Servers
from .soak_shards import SHARDS, Shards

MEAN_WRITE_GAP_S = 0.5
FAULT_GAP_S = 6
FAULT_LENGTH_S = 1
FAULTS = (
    "cut mid-stream",
    "stalled mid-stream",
    "unreachable",
    "sessions terminated",
    "server killed",
    "reload",
    "replica cut off",
    "replica killed",
)


class Trouble:
    def __init__(self, broker: Riffle, servers: Servers, shards: Shards, relays: list[Relay], seed: int) -> None:
        self.faults: Counter[str] = Counter()
        self._broker = broker
        self._servers = servers
        self._shards = shards
        self._relays = relays
        self._random = random.Random(seed)

    def run(self, stop: Event) -> None:
        while self._write_for(FAULT_GAP_S, stop):
            fault, shard = FAULTS[self.faults.total() % len(FAULTS)], self._random.randrange(SHARDS)
            self.faults[fault] += 1
            self._inject(fault, shard)
            self._write_for(FAULT_LENGTH_S, stop)
            self._relays[shard].resume()
            if fault == "replica cut off":
                self._write_for(FAULT_GAP_S / 2, stop)
                self._servers.replica.follow(True)

    def _write_for(self, seconds: float, stop: Event) -> bool:
        """False if the soak ended first. The gaps vary, so that remembered positions are sometimes still valid."""
        end = time.monotonic() + seconds
        while time.monotonic() < end and not stop.wait(self._random.expovariate(1 / MEAN_WRITE_GAP_S)):
            self._shards.write(self._random.randrange(SHARDS))
        return not stop.is_set()

    def _inject(self, fault: str, shard: int) -> None:
        relay = self._relays[shard]
        match fault:
            case "cut mid-stream":
                relay.cut(after_bytes=self._random.randrange(1, 20_000))
            case "stalled mid-stream":
                relay.stall(after_bytes=self._random.randrange(1, 20_000))
            case "unreachable":
                relay.refusing = True
                relay.cut()
            case "sessions terminated":
                self._servers.end_sessions(self._shards.databases[shard])
            case "reload":
                self._broker.send_signal(signal.SIGHUP)
            case "replica cut off":
                self._servers.replica.follow(False)
            case "replica killed":
                self._servers.replica.kill()
                self._servers.replica.start()
            case "server killed":
                self._servers.crash_primary()
