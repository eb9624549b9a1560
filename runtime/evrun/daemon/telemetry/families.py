"""Builds Prometheus's families of series, and writes them as text."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_SERIES_AT_ONCE = 64  # which take about one turn of the event loop


def family_of(
    name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, float]
) -> Metric:
    """`values` has a tuple of the labels' values for each key."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"evrun_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def text_of(family: Metric) -> Iterator[bytes]:
    """In pieces, of which only the first has the lines HELP and TYPE."""
    part = copy.copy(family)
    for start in range(0, len(family.samples) or 1, _SERIES_AT_ONCE):
        part.samples = family.samples[start : start + _SERIES_AT_ONCE]
        text = generate_latest(_OneFamily(part))
        yield text.split(b"\n", 2)[2] if start else text


@dataclass
class _OneFamily(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]
