"""Images, and their place on a model's canvas."""

from evrun.media.files import load_image
from evrun.media.placement import letterbox

__all__ = ["letterbox", "load_image"]
