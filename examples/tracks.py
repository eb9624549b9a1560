"""Follows corners through a video, and draws their tracks: python examples/tracks.py [VIDEO [PNG]]

One graph finds corners and tracks them into the next frame. From then on the points, their count
and their status go from job to job on the device, and are read back only to be drawn.
"""

import asyncio
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import evrun
from evrun import DeviceTensor, TensorSpec, media, ops

CLIP = Path(__file__).with_name("coffee.mp4")
PICTURE = Path("build/tracks.png")
CAPACITY = 240
DETECT = ops.Fast(
    capacity=CAPACITY, threshold=20, grid_columns=12, grid_rows=10, minimum_distance=10
)
TRACK = ops.Tracker()

Track = list[tuple[float, float]]


class Points(NamedTuple):
    """Where the corners are in one frame, and which of them are still followed."""

    points: DeviceTensor
    status: DeviceTensor

    @classmethod
    async def on(cls, client: evrun.Client) -> "Points":
        return cls(
            await client.empty(TensorSpec((CAPACITY, 2), "float32")),
            await client.empty(TensorSpec((CAPACITY,), "int32")),
        )


def detect_and_track(image: TensorSpec) -> evrun.Graph:
    graph = evrun.Graph()
    previous, current = graph.input("previous", image), graph.input("current", image)
    corners, _, count = graph.add(DETECT, previous)
    points, status = graph.add(TRACK, previous, current, corners, count)
    graph.output(corners=corners, count=count, points=points, status=status)
    return graph


class Follower:
    """Starts afresh once half of its corners are lost."""

    def __init__(self, client: evrun.Client, count: DeviceTensor, old: Points, new: Points) -> None:
        self._client, self._count, self._old, self._new = client, count, old, new
        self._found = 0
        self.tracks: dict[int, Track] = {}  # by slot

    async def advance(self, previous: NDArray[Any], current: NDArray[Any]) -> None:
        if len(self.tracks) * 2 <= self._found:
            await self._detect(previous, current)
        else:
            self._old, self._new = self._new, self._old
            inputs = previous, current, self._old.points, self._count
            await self._client.run(TRACK, *inputs, status=self._old.status, outputs=self._new)
        points, status = [np.asarray(await tensor.read()) for tensor in self._new]
        self.tracks = {
            slot: [*track, tuple(points[slot])]
            for slot, track in self.tracks.items()
            if status[slot]
        }

    async def _detect(self, previous: NDArray[Any], current: NDArray[Any]) -> None:
        graph = detect_and_track(TensorSpec(previous.shape, "uint8"))
        outputs = {"count": self._count, **self._new._asdict()}
        result = await self._client.run(graph, previous, current, outputs=outputs)
        self._found = np.asarray(await self._count.read())[0]
        corners = np.asarray(result["corners"])[: self._found]
        self.tracks = {slot: [tuple(corner)] for slot, corner in enumerate(corners)}


def luma_of(frame: media.Frame) -> NDArray[Any]:
    plane = frame.planes[0]
    return plane[..., 1:2] if plane.shape[-1] == 3 else plane  # green is close to luma


async def follow(client: evrun.Client, video: str | Path) -> tuple[media.Frame, list[Track]]:
    """The frame that has the most to draw, and the tracks that reach it."""
    count = await client.empty(TensorSpec((1,), "int32"))
    follower = Follower(client, count, await Points.on(client), await Points.on(client))
    async with media.open_camera(video) as camera:
        best = last = await anext(camera)
        best_tracks: list[Track] = []
        async for frame in camera:
            if frame.discontinuity or frame.size != last.size:
                follower.tracks.clear()
            else:
                await follower.advance(luma_of(last), luma_of(frame))
            print(f"frame {frame.id}: {len(follower.tracks)} tracks")
            if sum(map(len, follower.tracks.values())) > sum(map(len, best_tracks)):
                best, best_tracks = frame, list(follower.tracks.values())
            last = frame
    return best, best_tracks


def draw(pixels: NDArray[Any], tracks: list[Track]) -> Image.Image:
    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    for track in tracks:
        pen.line(track, fill="cyan")
    for track in tracks:
        pen.circle(track[-1], 2, fill="yellow")
    return picture


async def main(video: str | Path = CLIP, path: str | Path = PICTURE) -> None:
    async with evrun.local() as client:
        frame, tracks = await follow(client, video)
        in_color = media.ModelInput(size=frame.size, dtype="uint8")
        pixels = (await in_color.preprocess(client, frame)).array
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    draw(pixels, tracks).save(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    try:
        asyncio.run(main(*sys.argv[1:3]))
    except evrun.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
