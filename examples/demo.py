"""Takes a photograph through a private daemon: python examples/demo.py [OUTPUT_FOLDER]"""

import signal

if __name__ == "__main__":
    # Ctrl-C ends the program at once, even during these imports. Its daemon then ends by itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import asyncio
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import evrun
from evrun import TensorSpec, media, ops

PHOTO = Path(__file__).with_name("coffee.jpg")
WIDTH, HEIGHT = 640, 640


async def main(output: Path) -> None:
    photo = media.load_image(PHOTO)  # uint8 RGB [H, W, 3]
    height, width, _ = photo.shape
    letterbox = ops.Preproc(
        destination=media.letterbox((width, height), (WIDTH, HEIGHT)), padding=(114, 114, 114)
    )
    canvas = TensorSpec((HEIGHT, WIDTH, 3), "uint8")

    async with evrun.local() as client:
        await show_histogram(client.address)
        result = await client.run(letterbox, photo, outputs=[canvas])

    Image.fromarray(np.asarray(result["image"])).save(output)
    where = " (emulated on the host CPU)" if result.emulated else ""
    print(f"\nWrote {output}: the photo is {letterbox.destination} on a {WIDTH}x{HEIGHT} canvas")
    print(f"Ran on {result.device}{where}; the kernel took {result.timing.kernel * 1e3:.3f} ms")


async def show_histogram(address: str) -> None:
    """Another program can share the daemon. This one is `evrun histogram`."""
    command = ["evrun", "histogram", PHOTO.name, "--connect", address]
    chart = await asyncio.create_subprocess_exec(sys.executable, "-m", *command, cwd=PHOTO.parent)
    if await chart.wait():
        raise evrun.Error("the histogram could not be shown")


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")
    folder.mkdir(parents=True, exist_ok=True)
    asyncio.run(main(folder / "letterbox.png"))
