"""What the examples with a model share: a SOURCE is a photo, a video or a camera."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image

import evrun
from evrun import media

PHOTO = Path(__file__).with_name("coffee.jpg")

Picture = media.Frame | NDArray[Any]


def photo_or_stream(source: str) -> NDArray[Any] | str:
    """Reads a photo at once, so that a wrong path is found before a model is loaded."""
    image_format = Image.registered_extensions().get(Path(source).suffix.lower())
    is_photo = "://" not in source and image_format not in (None, "MPEG")
    return media.load_image(source) if is_photo else source


def size_of(picture: Picture) -> tuple[int, int]:
    if isinstance(picture, media.Frame):
        return picture.size
    return picture.shape[1], picture.shape[0]


async def describe_each(
    source: NDArray[Any] | str, describe: Callable[[evrun.Client, Picture], Awaitable[str]]
) -> None:
    """Prints a line for a photo, or for each frame. A camera's frames are dropped to keep up."""
    async with evrun.local() as client:
        if not isinstance(source, str):
            print(await describe(client, source))
            return
        async with media.process(
            [source], lambda frame: describe(client, frame), in_flight=1, max_age=0.5
        ) as results:
            async for frame, description in results:
                print(f"frame {frame.id}: {description}")


def run(main: Coroutine[Any, Any, None]) -> None:
    try:
        asyncio.run(main)
    except evrun.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
