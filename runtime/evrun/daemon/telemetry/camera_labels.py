"""Adds up what cameras and watchers have done, under a bounded number of labels."""

import weakref
from collections import defaultdict
from collections.abc import Iterator
from time import monotonic
from typing import Any

from evrun.daemon.pipelines.camera import Camera
from evrun.daemon.pipelines.registry import Registry
from evrun.daemon.telemetry.client_labels import KEPT_SECONDS, label_for

MOST_PUBLISHED, MOST_WATCHERS = 64, 256
OTHER, PRIVATE = "(other)", "(private)"  # no camera, pipeline or stage can have these names
OUTCOMES = ("done", "dropped", "failed")

Labels = tuple[str, ...]
Figures = dict[str, Any]  # the fields of a CameraStatus or a WatcherStatus, but for some zeros


class Places:
    """The first labels have places. One is given up only after long disuse, and for another."""

    def __init__(self, most: int) -> None:
        self.last_seen: dict[Labels, float] = {}  # the longest ago first
        self._most = most

    def admits(self, labels: Labels) -> bool:
        now, last_seen = monotonic(), self.last_seen
        if last_seen.pop(labels, None) is None and len(last_seen) >= self._most:
            oldest = next(iter(last_seen))
            if now - last_seen[oldest] < KEPT_SECONDS:
                return False
            del last_seen[oldest]
        last_seen[labels] = now
        return True


class Tally:
    """Totals that never fall, of counts that start again whenever a decoder does."""

    def __init__(self, *names: str) -> None:
        self.totals: dict[Labels, dict[str, int]] = {}
        self._names = names
        self._counted = weakref.WeakKeyDictionary[object, list[int]]()

    def count(self, member: object, labels: Labels, figures: Figures) -> None:
        counts = [figures.get(name, 0) for name in self._names]
        before, self._counted[member] = self._counted.get(member), counts
        if not before or any(map(int.__lt__, counts, before)):
            before = [0] * len(counts)
        totals = self.totals.setdefault(labels, dict.fromkeys(self._names, 0))
        for name, count, earlier in zip(self._names, counts, before, strict=True):
            totals[name] += count - earlier

    def keep_only(self, *labels: Labels) -> None:
        for gone in self.totals.keys() - labels:
            del self.totals[gone]


class Groups:
    """The cameras and the watchers that there are now, by their labels."""

    def __init__(self) -> None:
        self.cameras = defaultdict[Labels, list[Figures]](list)
        self.watchers = defaultdict[Labels, list[Figures]](list)


class CameraLabels:
    """A camera's label is its name. A watcher's are its client, its camera and its pipeline."""

    def __init__(self, registry: Registry) -> None:
        self.cameras, self.watchers = Tally(*OUTCOMES, "reconnects"), Tally(*OUTCOMES)
        self._registry = registry
        self._published, self._watching = Places(MOST_PUBLISHED), Places(MOST_WATCHERS)

    def update(self, now: Groups) -> Iterator[None]:
        """Brings the totals up to date, and fills `now`. It may be paused at each watcher."""
        camera_labels, rest = {}, (OTHER,) * 3
        for camera in self._registry.cameras.values():
            camera_labels[camera.name] = label = self._label_of(camera)
            self.cameras.count(camera, (label,), figures := camera.figures())
            now.cameras[label,].append(figures)
        self.cameras.keep_only(*now.cameras, *self._published.last_seen, (PRIVATE,), (OTHER,))
        for watcher in list(self._registry.watchers):
            yield
            figures = watcher.figures()
            if camera_label := camera_labels.get(figures["camera"]):  # or it has just gone
                own = label_for(figures["name"]), camera_label, figures["pipeline"]
                labels = own if self._watching.admits(own) else rest
                self.watchers.count(watcher, labels, figures)
                now.watchers[labels].append(figures)
        self.watchers.keep_only(*self._watching.last_seen, rest)

    def _label_of(self, camera: Camera) -> str:
        if camera.kind == "private":
            return PRIVATE
        is_named = camera.kind == "configured" or self._published.admits((camera.name,))
        return camera.name if is_named else OTHER
