"""Prometheus figures for cameras and watchers. A daemon that has had none shows none."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client.core import Metric

from evrun.daemon.pipelines.registry import Registry
from evrun.daemon.telemetry.camera_labels import (
    OTHER,
    OUTCOMES,
    CameraLabels,
    Figures,
    Groups,
    Labels,
    Places,
    Tally,
)
from evrun.daemon.telemetry.families import family_of, text_of
from evrun.wire.pipeline_link import REPORT_SECONDS

MOST_STAGES = 1024
STATES = ("idle", "connecting", "running", "retrying", "ended", "failed")

_WATCHERS_AT_ONCE = 64  # which take under one turn of the event loop
_CAMERA, _WATCHER = ("camera",), ("client", "camera", "pipeline")

_Now = Mapping[Labels, list[Figures]]


class CameraMetrics:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._labels = registry, CameraLabels(registry)
        self._stages = Places(MOST_STAGES)
        self._counting: asyncio.Task[None] | None = None

    def follow(self) -> None:
        """Counts between scrapes while there are watchers, since each leaves with its counts."""
        if self._registry.watchers and (not self._counting or self._counting.done()):
            self._counting = asyncio.create_task(self._count())

    def close(self) -> None:
        if self._counting:
            self._counting.cancel()

    def pieces(self) -> Iterator[bytes]:
        """Its part of the page. Some pieces are empty, and only let others have a turn."""
        self.follow()
        now, labels = Groups(), self._labels
        for _ in labels.update(now):
            yield b""
        if labels.cameras.totals:
            for family in _of_cameras(now.cameras, labels.cameras):
                yield from text_of(family)
        if labels.watchers.totals:
            for family in _of_watchers(now.watchers, labels.watchers):
                yield from text_of(family)
            yield from self._of_stages(now.watchers)

    async def _count(self) -> None:
        while self._registry.watchers:
            await asyncio.sleep(REPORT_SECONDS)
            for number, _ in enumerate(self._labels.update(Groups())):
                if not number % _WATCHERS_AT_ONCE:
                    await asyncio.sleep(0)

    def _of_stages(self, now: _Now) -> Iterator[bytes]:
        worst: dict[Labels, float] = {}
        for watcher, group in now.items():
            for figures in group:
                for stage in figures.get("stages", ()):
                    own = *watcher, stage["name"]
                    labels = own if self._stages.admits(own) else (*watcher, OTHER)
                    worst[labels] = max(worst.get(labels, 0), stage["seconds"])
                yield b""
        meaning = "The recent time in a stage, for each frame"
        yield from text_of(family_of("watcher_stage_seconds", meaning, (*_WATCHER, "stage"), worst))


def _of_cameras(now: _Now, tally: Tally) -> Iterator[Metric]:
    states = {
        (*labels, state): sum(figures["state"] == state for figures in group)
        for labels, group in now.items()
        for state in STATES
    }
    yield family_of("cameras", "Cameras in each state", (*_CAMERA, "state"), states)
    yield from _of_frames("camera", _CAMERA, now, tally)
    meaning = "The recent time in decoding, for each frame"
    yield family_of("camera_decode_seconds", meaning, _CAMERA, _each(now, "decode_seconds", max))
    reconnects = {labels: totals["reconnects"] for labels, totals in tally.totals.items()}
    meaning = "How often frames came again after a stall or a lost connection"
    yield family_of("camera_reconnects_total", meaning, _CAMERA, reconnects)


def _of_watchers(now: _Now, tally: Tally) -> Iterator[Metric]:
    counts = {labels: len(now.get(labels, ())) for labels in tally.totals}
    yield family_of("watchers", "Watchers", _WATCHER, counts)
    yield from _of_frames("watcher", _WATCHER, now, tally)


def _of_frames(kind: str, names: Labels, now: _Now, tally: Tally) -> Iterator[Metric]:
    frames = {(*labels, o): totals[o] for labels, totals in tally.totals.items() for o in OUTCOMES}
    yield family_of(f"{kind}_frames_total", "Frames", (*names, "outcome"), frames)
    yield family_of(f"{kind}_fps", "Frames done a second, recently", names, _each(now, "fps", sum))
    meaning = "The last frame's age when it was done"
    yield family_of(f"{kind}_age_seconds", meaning, names, _each(now, "age_seconds", max))


def _each(now: _Now, name: str, combine: Callable[[Iterable[float]], float]) -> dict[Labels, float]:
    return {labels: combine(f.get(name, 0) for f in group) for labels, group in now.items()}
