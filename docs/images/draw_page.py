"""Makes live-page.png with a real detector: python docs/images/draw_page.py build/models"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import skimage.data
from playwright.sync_api import sync_playwright

import evrun
from evrun import ops

IMAGES = Path(__file__).resolve().parent
EXAMPLES = IMAGES.parents[1] / "examples"
SECONDS = 62  # for the charts to fill

with contextlib.ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    flags = [f"--config={EXAMPLES}/detect.toml", f"--models={sys.argv[1]}"]
    flags += [f"--listen={(address := f'unix:{folder}/s')}", "--web=127.0.0.1:0"]
    command = [sys.executable, "-m", "evrun", "serve", *flags]
    daemon = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(daemon.terminate)
    assert daemon.stdout
    link = daemon.stdout.readline().split()[-1]

    client = stack.enter_context(evrun.sync.connect(address, name="exposure.py"))
    for name, pixels in {"cat": skimage.data.chelsea(), "launch": skimage.data.rocket()}.items():
        with av.open(path := folder / f"{name}.mp4", "w") as file:
            stream = file.add_stream("h264", 10, width=448, height=300)
            frames = [av.VideoFrame.from_ndarray(pixels, "rgb24") for _ in range(20)]
            for frame in (*frames, None):
                file.mux(stream.encode(frame))
        stack.enter_context(client.publish(path, name=name))
    results = stack.enter_context(client.watch(evrun.Pipeline(levels=ops.Histogram()), "coffee"))

    playwright = stack.enter_context(sync_playwright())
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1200, "height": 1130}, color_scheme="dark")
    page.goto(link)
    while next(results).id < 30 * SECONDS or int(page.inner_text("#mean").split()[1]) < 95:
        pass
    page.screenshot(path=IMAGES / "live-page.png")
