"""Runs every check, or those named, as in `make parity ARGS=boxes`. Exits with 1 if any fails."""

import asyncio
import importlib
import inspect
import sys

from tests.parity.quiet import quiet_libraries

CHECKS = {
    "configs": "tests.parity.configs",
    "resnet": "tests.parity.resnet",
    "boxes": "tests.parity.boxes.check",
    "detr": "tests.parity.detr",
    "hub": "tests.parity.hub_pipelines",
    "ultralytics": "tests.parity.ultralytics_pipelines",
    "superpoint": "tests.parity.superpoint",
}


def passes(name: str) -> bool:
    print(f"== {name}", flush=True)
    verdict = importlib.import_module(CHECKS[name]).main()
    return bool(asyncio.run(verdict) if inspect.iscoroutine(verdict) else verdict)


def main(names: list[str]) -> str | None:
    if unknown := [name for name in names if name not in CHECKS]:
        return f"No check is called {unknown[0]}; there are {', '.join(CHECKS)}"
    with quiet_libraries():
        failed = [name for name in names or CHECKS if not passes(name)]
    return f"evrun disagrees with the models' own code in: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
