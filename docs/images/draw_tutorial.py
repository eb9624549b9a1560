"""Makes the tutorial's pictures by following it: python docs/images/draw_tutorial.py"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

IMAGES = Path(__file__).resolve().parent
TUTORIAL = IMAGES.parent / "tutorial.md"
GAP = 8


def follow_tutorial(folder: Path) -> None:
    """Runs the tutorial's commands and programs in `folder`."""
    (folder / "examples").symlink_to(IMAGES.parents[1] / "examples")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL.read_text(), re.S):
        arguments = ["-m", *code.split()] if language == "sh" else ["-c", code]
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        follow_tutorial(folder)
        Image.open(folder / "letterbox.png").reduce(2).save(IMAGES / "tutorial-letterbox.jpg")
        bright, dim = (Image.open(folder / f"corners-{number}.png") for number in (0, 20))
        both = Image.new("RGB", (bright.width + GAP + dim.width, bright.height), "white")
        both.paste(bright)
        both.paste(dim, (bright.width + GAP, 0))
        both.save(IMAGES / "tutorial-corners.jpg", subsampling=0)


if __name__ == "__main__":
    main()
