"""Images, cameras and videos, and the inputs that models want of them."""

from evrun.media.camera import Camera, open_camera
from evrun.media.files import load_image
from evrun.media.frame import Frame
from evrun.media.model_input import ModelInput, Ready
from evrun.media.pipeline import Results, process
from evrun.media.placement import Geometry, letterbox
from evrun.media.source import Source
from evrun.media.stats import SourceStats

__all__ = [
    "Camera",
    "Frame",
    "Geometry",
    "ModelInput",
    "Ready",
    "Results",
    "Source",
    "SourceStats",
    "letterbox",
    "load_image",
    "open_camera",
    "process",
]
