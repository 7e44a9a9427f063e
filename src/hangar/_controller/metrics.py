"""Gauges that are worked out when Prometheus asks, so that reconciles pay nothing for them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector


def gauge(
    name: str, help: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, help, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


@dataclass(eq=False)
class Gauges(Collector):
    sources: Sequence[Callable[[], Iterable[GaugeMetricFamily]]]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for source in self.sources:
            yield from source()
