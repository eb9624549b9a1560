"""Reads a daemon's metrics as Prometheus does."""

import contextlib
import http.client

from prometheus_client.parser import text_string_to_metric_families


def metrics_address(daemon):
    host, _, port = daemon.events("serving")[0]["metrics"].rpartition(":")
    return host, int(port)


def metrics_text(daemon):
    with contextlib.closing(http.client.HTTPConnection(*metrics_address(daemon))) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def scrape(daemon):
    """Keyed like "evrun_jobs_total histogram ok": the labels' values, in order of their names."""
    return {
        " ".join(
            [sample.name, *(value for _, value in sorted(sample.labels.items()))]
        ): sample.value
        for family in text_string_to_metric_families(metrics_text(daemon))
        for sample in family.samples
    }
