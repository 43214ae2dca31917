"""`/openapi.json` lists every route, and the broker keeps to it under generated requests."""

import subprocess
import sys

from .shop import BY_TIME

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_every_route_is_described(api):
    described = {
        f"{method.upper()} {path}" for path, item in api.get("/openapi.json")["paths"].items() for method in item
    }
    routes = {
        "POST": "/query /query/sql /query/page /query/explain /cluster/configs /cluster/reload",
        "GET": """/query/sql /query/{id}/results /query/{id}/metadata /query/{id}/export /query/resultStore
            /responseStore /responseStore/{id} /responseStore/{id}/results /tables /tables/{name}/schema
            /health /health/live /health/ready /metrics /cluster/configs /queries
            /cluster/servers /cluster/positions /user""",
        "DELETE": "/query/{id} /query/resultStore/{id} /responseStore /responseStore/{id}",
    }
    assert described == {f"{method} {path}" for method, paths in routes.items() for path in paths.split()}


def test_generated_requests_get_the_described_replies(serve, shop, tmp_path):
    broker = serve(shop.shards)
    result = broker.client.submit(BY_TIME, 1)["requestId"]
    # Reads are given a real result, and go first so that no delete removes it.
    (tmp_path / "schemathesis.toml").write_text(
        f'[[operations]]\ninclude-method = "GET"\nparameters = {{ "path.id" = "{result}" }}\n'
    )
    for methods in ("--include-method=GET", "--exclude-method=GET"):
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{broker.url}/openapi.json", methods]
        options = [f"--checks={CHECKS}", "--phases=examples,fuzzing", "--seed=1", "--max-examples=10"]
        outcome = subprocess.run(
            [*command, *options, "--suppress-health-check=all"], cwd=tmp_path, capture_output=True, text=True
        )
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "panicked" not in broker.log()
