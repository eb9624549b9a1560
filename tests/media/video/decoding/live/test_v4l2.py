"""FFmpeg's real V4L2 code, over a driver that is faked at the system calls."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import asyncio, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
import evrun
from evrun import media
from tests.support.waiting import eventually

async def main():
    try:
        async with media.open_camera(media.Source("/dev/video-fake", format="mjpeg")):
            pass
    except evrun.InvalidRequest as error:
        print(error)
    source = media.Source("/dev/video-fake", size=(32, 24), format="yuyv")
    async with media.open_camera(source, timeout=2) as camera:
        await eventually(lambda: "busy" in (camera.stats.error or ""))
        os.kill(os.getpid(), signal.SIGUSR1)
        async for frame in camera:
            level = 255 * (frame.id % 3 == 1)
            assert (frame.size, set(frame.planes[0].flat)) == ((32, 24), {level}), frame
            if frame.discontinuity:
                break
        print("reconnects:", camera.stats.reconnects)

asyncio.run(main())
"""


def test_a_webcam_that_hangs_is_opened_again(tmp_path):
    driver, source = tmp_path / "driver.so", Path(__file__).with_name("fake_v4l2.c")
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", driver, source], check=True
    )
    ended = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env={**os.environ, "LD_PRELOAD": str(driver)},
        cwd=source.parents[5],
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert "source: '/dev/video-fake' offers no such size or format" in ended.stdout
    assert "reconnects: 1" in ended.stdout
    assert "stalled: it sent no video for 2 s; retrying" in ended.stderr
