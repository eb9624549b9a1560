"""The flags that say how sources are read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from evrun.cli.flag_values import parse_size
from evrun.cli.options import in_panel
from evrun.errors import InvalidRequest
from evrun.ops import ColorMatrix
from evrun.service.setting_sources import flag_of

if TYPE_CHECKING:
    from evrun.media import Source

_PANEL = "Sources"
_MODE_FLAGS = {"size": "source_size", "format": "source_format", "fps": "source_fps"}


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceFlags:
    in_flight: Annotated[int, in_panel(_PANEL, "Frames of each source at work at once.", "N")] = 2
    max_age: Annotated[
        float | None, in_panel(_PANEL, "Drop a live frame that has waited this long.", "SECONDS")
    ] = None
    timeout: Annotated[
        float, in_panel(_PANEL, "A camera that is silent this long has stalled.", "SECONDS")
    ] = 5.0
    wait: Annotated[
        bool, in_panel(_PANEL, "Keep trying even if no camera is there at first.", name="--wait")
    ] = False
    color_matrix: Annotated[
        ColorMatrix | None,
        in_panel(_PANEL, f"Ignore the streams' tags. One of {', '.join(ColorMatrix)}.", "MATRIX"),
    ] = None
    source_size: Annotated[
        str | None, in_panel(_PANEL, "A raw file's size, or a V4L2 camera's.", "WxH")
    ] = None
    source_format: Annotated[
        str | None,
        in_panel(_PANEL, "nv12 or i420; for a V4L2 camera also yuyv, mjpeg or h264.", "FORMAT"),
    ] = None
    source_fps: Annotated[
        float | None, in_panel(_PANEL, "A raw file's frame rate, or a V4L2 camera's.", "NUMBER")
    ] = None

    def sources(self, locations: list[str]) -> list["Source"]:
        """The --source-* flags go to the sources that can use them."""
        from evrun.media.source import LARGEST_SIDE, Source, is_device, is_raw, is_url

        mode: dict[str, Any] = {field: getattr(self, flag) for field, flag in _MODE_FLAGS.items()}
        if self.source_size is not None:
            mode["size"] = parse_size("--source-size", self.source_size, (LARGEST_SIDE,) * 2)
        takers = [location for location in locations if is_raw(location) or is_device(location)]
        if not takers:  # raw files by other names, or else a mistake that `Source` explains
            takers = [location for location in locations if not is_url(location)] or locations
        return [Source(place, **(mode if place in takers else {})) for place in locations]

    def pipeline_options(self) -> dict[str, Any]:
        names = ("in_flight", "max_age", "timeout", "wait", "color_matrix")
        return {name: getattr(self, name) for name in names}

    def in_terms_of_flags(self, error: InvalidRequest) -> InvalidRequest:
        name = _MODE_FLAGS.get(error.field, error.field)
        if name == "source":
            return InvalidRequest("", error.reason)
        if name in self.__slots__:
            return InvalidRequest(flag_of(name), error.reason)
        return error
