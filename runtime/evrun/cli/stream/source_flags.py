"""The flags that say how sources are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from evrun.cli.flag_values import parse_size
from evrun.cli.options import in_panel
from evrun.cli.stream.camera_file import read_cameras
from evrun.config.rules import flag_of
from evrun.errors import InvalidRequest
from evrun.ops import ColorMatrix

if TYPE_CHECKING:
    from evrun.media import Source

_PANEL = "Sources"
_MODE_FLAGS = {"size": "source_size", "format": "source_format", "fps": "source_fps"}
_NETWORK_FLAGS = {"ca": "source_ca", "pin": "source_pin", "proxy": "source_proxy"}


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceFlags:
    cameras: Annotated[
        Path | None,
        in_panel(
            _PANEL,
            "More sources, from a TOML file that others need not see.",
            "FILE",
            readable=False,
        ),
    ] = None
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
        float | None,
        in_panel(_PANEL, "The rate of a raw file, a V4L2 camera or a still's URL.", "NUMBER"),
    ] = None
    source_ca: Annotated[
        str | None, in_panel(_PANEL, "Trust the cameras' authority in this PEM file.", "FILE")
    ] = None
    source_pin: Annotated[
        str | None, in_panel(_PANEL, "Trust the camera's certificate of this SHA-256.", "HEX")
    ] = None
    source_proxy: Annotated[
        str | None, in_panel(_PANEL, "Reach the cameras through this HTTP proxy.", "URL")
    ] = None

    def sources(self, locations: list[str]) -> list["Source"]:
        """The --source-* flags go to those of `locations` that can use them."""
        from evrun.media.video.source import LARGEST_SIDE, Source, is_device, is_raw, is_url

        urls = [place for place in locations if is_url(place.strip())]
        web = [url for url in urls if url.strip().lower().startswith("http")]
        raw = [place for place in locations if is_raw(place) or is_device(place)]
        if not raw and (self.source_format or not web):  # raw files by other names
            raw = [place for place in locations if place not in urls]
        takers = {"size": raw, "format": raw, "fps": raw + web} | dict.fromkeys(
            _NETWORK_FLAGS, urls
        )
        fields: dict[str, dict[str, Any]] = {place: {} for place in locations}
        for field, flag in (_MODE_FLAGS | _NETWORK_FLAGS).items():
            if (value := getattr(self, flag)) is None:
                continue
            if not locations:
                raise InvalidRequest(
                    field, "is for sources on the command line, and there are none"
                )
            if field == "size":
                value = parse_size("--source-size", value, (LARGEST_SIDE,) * 2)
            for place in takers[field] or locations:  # or else a mistake, which `Source` explains
                fields[place][field] = value
        sources = [Source(place, **fields[place]) for place in locations]
        return sources + (read_cameras(self.cameras) if self.cameras else [])

    def pipeline_options(self) -> dict[str, Any]:
        names = ("in_flight", "max_age", "timeout", "wait", "color_matrix")
        return {name: getattr(self, name) for name in names}

    def in_terms_of_flags(self, error: InvalidRequest) -> InvalidRequest:
        name = (_MODE_FLAGS | _NETWORK_FLAGS).get(error.field, error.field)
        if name == "source":
            return InvalidRequest("", error.reason)
        if name in self.__slots__:
            return InvalidRequest(flag_of(name), error.reason)
        return error
