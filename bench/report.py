"""What a run measured, and the JSON that keeps it."""

import json
import platform
import re
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from bench.cameras.live_cameras import Crowd
from bench.measure import Row, Unit

_PACKAGES = (
    "av",
    "boost-histogram",
    "cykooz.resizer",
    "edgefirst-hal",
    "fast-histogram",
    "grpcio",
    "ihist",
    "kornia-rs",
    "ml_dtypes",
    "ncnn",
    "numpy",
    "onnxruntime",
    "opencv-python-headless",
    "pillow",
)


class Suite(StrEnum):
    CALLER = "caller"
    SERVICE = "service"
    KERNELS = "kernels"
    VIDEO = "video"
    PIPELINES = "pipelines"
    MODELS = "models"
    CAMERAS = "cameras"


def _row(fields: dict[str, Any]) -> Row:
    del fields["ratio"]
    fields["unit"] = Unit(fields["unit"])
    return Row(**fields)


@dataclass
class Report:
    only: str
    threads: int
    cpu: str
    versions: dict[str, str]
    rows: dict[Suite, list[Row]] = field(default_factory=dict)
    crowds: list[Crowd] = field(default_factory=list)

    @classmethod
    def start(cls, only: str, threads: int) -> Self:
        model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        versions = {"Python": platform.python_version()}
        versions |= {package: metadata.version(package) for package in _PACKAGES}
        return cls(only, threads, model[1] if model else platform.machine(), versions)

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        fields["crowds"] = [Crowd(**crowd) for crowd in fields["crowds"]]
        fields["rows"] = {
            Suite(suite): [*map(_row, rows)] for suite, rows in fields["rows"].items()
        }
        return cls(**fields)

    def save(self, path: Path) -> None:
        rows = {
            suite: [asdict(row) | {"ratio": row.ratio} for row in rows]
            for suite, rows in self.rows.items()
        }
        path.write_text(json.dumps(asdict(self) | {"rows": rows}, indent=2) + "\n")

    @property
    def passes(self) -> bool:
        rows_pass = all(row.passes for rows in self.rows.values() for row in rows)
        return rows_pass and all(crowd.passes for crowd in self.crowds)
