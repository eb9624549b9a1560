"""Images, cameras and videos, and the inputs that models want of them."""

from evrun.media.frame import Frame
from evrun.media.geometry import Geometry, letterbox
from evrun.media.images.files import load_image
from evrun.media.preprocessing.model_input import ModelInput, Ready
from evrun.media.video.camera import Camera, open_camera
from evrun.media.video.pipeline import Results, process
from evrun.media.video.source import Source
from evrun.media.video.stats import SourceStats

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
