"""MLflow's tracking server and model registry, on SQLAlchemy and Alembic. An experiment or a model is a tenant."""

import json
import logging
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlflow.entities import ViewType
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore
from sqlalchemy import Engine, event

from harness import Database

from .application import Observer, Screen

PAGE = 25
ARTIFACT_ROOT = "mlflow-artifacts:/"  # Only a name: no screen reads artifacts.
EXPERIMENT_OF_RUN = "SELECT experiment_id FROM runs WHERE run_uuid = t.run_uuid"
NUMBER_OF_MODEL = "split_part(name, '-', 2)::int"


class Mlflow:
    """Calls the stores' search methods, to which the server's REST handlers pass their arguments."""

    def __init__(self) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self._observer: Observer = lambda *_: None
        self._tracking: Any = None
        self._registry: Any = None
        event.listen(Engine, "after_cursor_execute", self._observe, named=True)
        self.placement = {
            **dict.fromkeys(["metrics", "latest_metrics", "params", "tags"], EXPERIMENT_OF_RUN),
            "inputs": "SELECT experiment_id FROM runs WHERE run_uuid = t.destination_id",
            "trace_tags": "SELECT experiment_id FROM trace_info WHERE request_id = t.request_id",
            **dict.fromkeys(["runs", "datasets", "trace_info", "experiment_tags", "experiments"], "experiment_id"),
            **dict.fromkeys(["model_version_tags", "model_versions"], NUMBER_OF_MODEL),
            **dict.fromkeys(["registered_model_tags", "registered_models"], NUMBER_OF_MODEL),
        }
        twenty = [str(number) for number in range(1, 21)]
        self.screens = [
            Screen("Experiments", 150, _paged(lambda **page: self._tracking.search_experiments(**page))),
            Screen("Runs of one experiment", 800, self._runs(["1"])),
            Screen("Runs of 20 experiments", 1000, self._runs(twenty)),
            Screen("Those runs by a metric", 1000, self._runs(twenty, order_by=["metrics.loss ASC"])),
            Screen("Those runs, filtered", 250, self._runs(twenty, "params.optimizer = 'adam' AND metrics.loss < 0.8")),
            Screen(
                "Traces of 20 experiments",
                1000,
                _paged(lambda **page: self._tracking.search_traces(locations=twenty, **page)[0]),
            ),
            Screen("Registered models", 250, _paged(lambda **page: self._registry.search_registered_models(**page))),
            Screen("Model versions", 2500, _paged(lambda **page: self._registry.search_model_versions(**page))),
        ]

    def install(self, database: Database) -> None:
        self.connect(database.url, lambda *_: None)  # A store migrates an empty database.
        self.disconnect()
        database.run(Path(__file__).with_name("mlflow_rows.sql").read_text())

    def connect(self, url: str, observer: Observer) -> None:
        self._observer = observer
        url = f"postgresql+psycopg://{url.partition('://')[2]}"
        self._tracking = TrackingStore(url, ARTIFACT_ROOT)
        self._registry = RegistryStore(url)

    def disconnect(self) -> None:
        for store in filter(None, (self._tracking, self._registry)):
            store.engine.dispose()

    def _observe(self, cursor: Any, statement: str, parameters: object, **_: object) -> None:
        self._observer(statement, parameters, max(cursor.rowcount, 0))

    def _runs(self, experiments: list[str], where: str = "", **order: object) -> Callable[[int], str]:
        return _paged(
            lambda **page: self._tracking.search_runs(experiments, where, ViewType.ACTIVE_ONLY, **order, **page)
        )


def _paged(search: Callable[..., Any]) -> Callable[[int], str]:
    def show(offset: int) -> str:
        token = b64encode(json.dumps({"offset": offset}).encode()).decode()  # As MLflow writes its page tokens.
        entities = search(max_results=PAGE, page_token=token if offset else None)
        if len(entities) != PAGE:
            raise RuntimeError(f"the page has {len(entities)} rows")
        return "\n".join(_text(entity.to_proto()) for entity in entities)

    return show


def _text(message: Any) -> str:
    """Every field of a protobuf message. Its inner lists are sorted, as MLflow reads them with no ORDER BY."""
    if hasattr(message, "ListFields"):
        return "{" + ", ".join(f"{field.name}: {_text(value)}" for field, value in message.ListFields()) + "}"
    if hasattr(message, "items"):
        return repr(sorted(message.items()))
    if hasattr(message, "sort"):
        return f"[{', '.join(sorted(map(_text, message)))}]"
    return repr(message)
