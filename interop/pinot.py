"""A real Apache Pinot cluster in one JVM."""

import json
import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlencode

import psutil

from harness import HOST, Client, Json, Process, free_port, wait_until
from harness.java import java_command
from harness.process import Command

from .programs import PROJECTS

PROJECT = PROJECTS / "pinot-cluster"
OPENED_PACKAGES = ["java.lang", "java.lang.reflect", "java.nio", "java.util", "jdk.internal.misc", "sun.nio.ch"]


class Pinot(Process):
    """Pinot listens on every interface, so this refuses to start where any but loopback is up."""

    stop_signal = signal.SIGKILL  # A graceful stop takes long, and saves nothing that is kept.
    start_timeout_s = 180

    def __init__(self) -> None:
        super().__init__()
        self.controller = Client(free_port())
        self.broker = Client(free_port())
        self.url = f"pinot://{HOST}:{self.broker.port}"

    def prepare(self) -> None:
        if exposed := [name for name, state in psutil.net_if_stats().items() if state.isup and name != "lo"]:
            raise RuntimeError(f"Pinot would listen on {', '.join(exposed)}: use interop/run, which isolates it")

    def command(self) -> Command:
        options = ["-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", f"-Djava.io.tmpdir={self.dir}"]
        options += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED_PACKAGES]
        return [*java_command(PROJECT, "PinotCluster", *options), str(self.controller.port), str(self.broker.port)]

    def is_ready(self) -> bool:
        return "The cluster is ready." in self.log()

    def stop(self, timeout_s: float = 15) -> None:
        self.controller.close()
        self.broker.close()
        super().stop(timeout_s)

    def create_table(self, name: str, columns: Mapping[str, str], segments: Iterable[list[Json]]) -> None:
        """Loads each list of records as one segment. A column's type is Pinot's, with `[]` for an array."""
        fields = [
            {"name": column, "dataType": kind.removesuffix("[]"), "singleValueField": not kind.endswith("[]")}
            for column, kind in columns.items()
        ]
        schema = {
            "schemaName": name,
            "dimensionFieldSpecs": [field for field in fields if field["dataType"] != "BIG_DECIMAL"],
            "metricFieldSpecs": [field for field in fields if field["dataType"] == "BIG_DECIMAL"],
        }
        self.controller.post("/schemas", schema)
        table = {
            "tableName": name,
            "tableType": "OFFLINE",
            "segmentsConfig": {"schemaName": name, "replication": "1"},
            "tableIndexConfig": {"loadMode": "MMAP", "nullHandlingEnabled": True},
            "tenants": {},
            "metadata": {},
        }
        self.controller.post("/tables", table)
        total = 0
        for records in segments:
            self._upload_segment(name, f"{name}_{total}", records)
            total += len(records)
        wait_until(lambda: self._row_count(name) == total, f"Pinot to serve {name}", 60)

    def ask(self, sql: str) -> Json:
        """Pinot's own reply, whether it has exceptions or not."""
        return self.broker.request("POST", "/query/sql", {"sql": sql}).json()

    @contextmanager
    def one_server_disabled(self, table: str) -> Iterator[None]:
        """Meanwhile, Pinot answers from the part of `table` that is on the other server."""
        total = self._row_count(table)
        server = min(name for name in self.controller.get("/instances")["instances"] if name.startswith("Server_"))
        self._set_state(server, "disable")
        try:
            wait_until(lambda: self._row_count(table) < total, "Pinot to lose a server")
            yield
        finally:
            self._set_state(server, "enable")
            wait_until(lambda: self._row_count(table) == total, "Pinot to regain a server")

    def _set_state(self, instance: str, state: str) -> None:
        headers = {"Content-Type": "text/plain"}
        self.controller.request("POST", f"/instances/{instance}/state", state.encode(), headers).checked()

    def _upload_segment(self, table: str, segment: str, records: list[Json]) -> None:
        config = {
            "inputFormat": "json",
            "segmentNameGenerator.type": "fixed",
            "segmentNameGenerator.configs.segment.name": segment,
        }
        query = urlencode({"tableNameWithType": f"{table}_OFFLINE", "batchConfigMapStr": json.dumps(config)})
        part = 'Content-Disposition: form-data; name="file"; filename="rows.json"'
        body = "\r\n".join(["--part", part, "", "\n".join(map(json.dumps, records)), "--part--", ""])
        headers = {"Content-Type": "multipart/form-data; boundary=part"}
        self.controller.request("POST", f"/ingestFromFile?{query}", body.encode(), headers).checked()

    def _row_count(self, table: str) -> int:
        reply = self.ask(f"SELECT count(*) FROM {table}")
        return int(reply["resultTable"]["rows"][0][0]) if reply.get("resultTable") else 0
