"""Checks every observation of one camera against what its pixels say."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import evrun
from bench.pipeline_soak.numbered import FPS, LOOP, Film, read

PATIENCE_SECONDS = 30
# A live camera drops frames whenever its decoder waits two frames' time for a core.
MOST_MISSED = FPS // 2

_MOST_DELAY_SECONDS = 5  # from the camera to the daemon, with what a reader probes as it opens


class Camera(NamedTuple):
    film: Film
    url: str
    sent: Callable[[], int]  # frames, so far


class _Frame(NamedTuple):
    number: int  # it goes on rising from one lap of the film to the next
    id: int
    pts: float | None


class Witness:
    def __init__(self, name: str, camera: Camera) -> None:
        self.name, self._camera = name, camera
        self.frames = self.discontinuities = 0
        self.missed = 0  # frames that never came, with no discontinuity to say so
        self.resizes = 0
        self._last: _Frame | None = None
        self._has_seen = asyncio.Event()

    def see(self, seen: evrun.Observation) -> None:
        now = self._identify(seen)
        if last := self._last:
            step, film = now.number - last.number, self._camera.film
            is_in_step = now.pts is not None and now.id - last.id == step
            if now.pts is not None and last.pts is not None:  # RTSP's first frame may have none
                is_in_step &= round((now.pts - last.pts) * FPS) == step
            if step <= 0 or now.id <= last.id or not (is_in_step or seen.discontinuity):
                raise AssertionError(f"{self.name}: {now} came after {last}")
            self.discontinuities += seen.discontinuity
            self.missed += 0 if seen.discontinuity else step - 1
            self.resizes += film.size_of(now.number) != film.size_of(last.number)
        self._last = now
        self.frames += 1
        self._has_seen.set()

    async def catch_up(self) -> None:
        """Waits for a frame that the camera has yet to send."""
        number = self._camera.sent()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not self._last or self._last.number <= number:
                    self._has_seen.clear()
                    await self._has_seen.wait()
        except TimeoutError:
            raise AssertionError(f"{self.name}: no new frame for {PATIENCE_SECONDS} s") from None

    def _identify(self, seen: evrun.Observation) -> _Frame:
        film, sent = self._camera.film, self._camera.sent()
        camera, number = read(seen["cells"].array)
        if (seen.camera, camera) != (self.name, film.camera):
            raise AssertionError(f"{self.name}: {seen} shows camera {camera}, not {film.camera}")
        if seen.size != film.size_of(number) or seen.is_damaged:
            raise AssertionError(f"{self.name}: {seen} does not describe frame {number}")
        behind = (sent - number) % LOOP
        if not -1 < (delay := behind / FPS - seen.age) < _MOST_DELAY_SECONDS:
            raise AssertionError(f"{self.name}: {seen} was sent {delay:.1f} s before its time")
        return _Frame(sent - behind, seen.id, seen.pts)
