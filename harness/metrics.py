"""Reads a broker's or a proxy's Prometheus metrics."""

from .client import Client


def metric(client: Client, name: str, **labels: str) -> float:
    """The sum of the samples of this name that have these labels."""
    samples = (line.rpartition(" ") for line in client.request("GET", "/metrics").text.splitlines())
    return sum(
        float(value)
        for series, _, value in samples
        if series.partition("{")[0] == name and all(f'{key}="{text}"' in series for key, text in labels.items())
    )
