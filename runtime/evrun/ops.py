"""The operations, as frozen dataclasses. An enum field also takes its member's string."""

from evkernels.ops.histogram import Histogram

__all__ = ["Histogram"]
