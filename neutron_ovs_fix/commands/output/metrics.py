"""Gauges for the textfile collector of Prometheus's node exporter."""

from __future__ import annotations

from typing import Iterable, Mapping, NamedTuple, Sequence

import prometheus_client

from neutron_ovs_fix.commands.output.status import Failure
from neutron_ovs_fix.commands.output.text import printable


class Gauge(NamedTuple):
    #: Without the prefix neutron_ovs_fix_.
    name: str
    description: str
    #: Label values -> value. Without labels, the one key is ().
    samples: Mapping[tuple[str, ...], float]
    labels: Sequence[str] = ()


def write(path: str, gauges: Iterable[Gauge]) -> None:
    """Replace the file in one step, so that no scrape sees half of it."""
    registry = prometheus_client.CollectorRegistry()
    for gauge in gauges:
        family = prometheus_client.Gauge(
            f"neutron_ovs_fix_{gauge.name}",
            gauge.description,
            gauge.labels,
            registry=registry,
        )
        for labels, value in gauge.samples.items():
            (family.labels(*map(printable, labels)) if labels else family).set(value)
    try:
        prometheus_client.write_to_textfile(path, registry)
    except OSError as error:
        raise Failure(f"Cannot write metrics to {path}: {error.strerror}") from error
