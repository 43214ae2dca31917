"""Reads what a broker says: its errors, its listings and its metrics."""

from prometheus_client.parser import text_string_to_metric_families


def refusal(reply, status, code=700):
    """The message of an error, after checking that the reply has the shape that Pinot's clients need."""
    assert reply.status == status, reply.text
    document = reply.json()
    [exception] = document["exceptions"]
    assert exception["errorCode"] == code, exception
    assert reply.headers["X-Pinot-Error-Code"] == str(code)
    assert "resultTable" not in document
    assert document["numServersQueried"] == document["numServersResponded"]
    return exception["message"]


def stored_ids(client):
    return {result["requestId"] for result in client.get("/responseStore")}


def metric(client, name, **labels):
    """The sum of the samples with this name and these labels."""
    families = text_string_to_metric_families(client.request("GET", "/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())
