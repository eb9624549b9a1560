"""Shares the sample clip as a camera between two programs: python examples/demo.py [FOLDER]"""

import signal

if __name__ == "__main__":
    # Ctrl-C ends the program at once, even during these imports. Its daemon then ends by itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import evrun
from evrun import ops, stages

EXAMPLES = Path(__file__).parent
FPS, RESULTS = 2, 6


def measure_brightness(client: evrun.sync.Client, _: Path) -> None:
    pipeline = evrun.Pipeline(levels=ops.Histogram())
    with client.watch(pipeline, "coffee", fps=FPS) as results:
        for seen in itertools.islice(results, RESULTS):
            mean = np.average(np.arange(256), weights=np.asarray(seen["levels"]["counts"]))
            print(f"  brightness: frame {seen.id:3} has a mean level of {mean:.0f}", flush=True)


def find_corners(client: evrun.sync.Client, picture: Path) -> None:
    pipeline = evrun.Pipeline(
        corners=ops.Fast(capacity=1000), picture=stages.Preview(width=960, draw="corners")
    )
    with client.watch(pipeline, "coffee", fps=FPS) as results:
        most = -1
        for seen in itertools.islice(results, RESULTS):
            (count,) = np.asarray(seen["corners"]["count"])
            print(f"  corners:    frame {seen.id:3} has {count}", flush=True)
            if count > most:
                most = count
                picture.write_bytes(seen["picture"])


PROGRAMS = {"brightness": measure_brightness, "corners": find_corners}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    picture = folder / "corners.jpg"
    with evrun.sync.local() as client, client.publish(EXAMPLES / "coffee.mp4", name="coffee"):
        print('A daemon has the sample clip as the camera "coffee". Two programs watch it:\n')
        sys.stdout.flush()
        start = sys.executable, __file__, "--program"
        programs = [subprocess.Popen([*start, name, client.address, picture]) for name in PROGRAMS]
        most_watchers = 0
        while any(program.poll() is None for program in programs):
            most_watchers = max(most_watchers, client.cameras()[0].watchers)
            time.sleep(0.1)
    if any(program.returncode for program in programs):
        sys.exit("One of the programs failed.")
    print(f"\nThe camera had {most_watchers} watchers at once, and one decoder.")
    print(f"Wrote {picture}, which shows the corners of one frame.")
    print("\nTo see the camera live in a browser, run this and open the link that it prints:\n")
    print(f"  {serve_command()}")


def serve_command() -> str:
    program = Path(sys.executable).with_name("evrun")
    name = "evrun" if shutil.which("evrun") == str(program) else os.path.relpath(program)
    settings = os.path.relpath(EXAMPLES / "demo.toml")
    return shlex.join([name, "serve", "--config", settings, "--web", "127.0.0.1:8074"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--program", name, address, path]:
            with evrun.sync.connect(address, name=name) as own_client:
                PROGRAMS[name](own_client, Path(path))
        case arguments:
            try:
                main(Path(arguments[0] if arguments else "build/demo"))
            except evrun.Error as error:
                sys.exit(str(error))
