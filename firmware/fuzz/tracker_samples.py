"""Valid requests for Tracker.

About half of the counts in noise are positive, so most requests are batches. Noise that is read as
float32 puts some seeds near (0, 0).
"""

from collections.abc import Iterator

from evkernels.admission import Request
from evkernels.ops.tracker.contract import Tracker
from evkernels.spec import TensorSpec

_PORTS = ("previous", "current", "points", "count", "status")


def trackers() -> Iterator[Request]:
    slowest = Tracker(window_half=15, max_iterations=1000, pyramid_levels=4)
    smallest = Tracker(window_half=1, max_iterations=5, pyramid_levels=0)
    for op, (images, height, width), capacity, dtype, ports in (
        (Tracker(), (4, 45, 71), 40, "float32", 4),
        (Tracker(pyramid_levels=1), (3, 150, 301), 60, "float32", 5),
        (Tracker(window_half=4), (1, 9, 4096), 9, "int32", 5),
        (slowest, (8, 7, 7), 4, "float32", 4),
        (smallest, (5, 30, 20), 300, "float32", 5),
        (smallest, (5, 8, 33), 30, "int32", 4),
    ):
        image = TensorSpec((images, height, width, 1), "uint8")
        seeds, count = TensorSpec((images, capacity, 2), dtype), TensorSpec((images, 1), "int32")
        inputs = (image, image, seeds, count, TensorSpec((images, capacity), "int32"))
        yield Request(op, inputs[:ports], input_ports=_PORTS[:ports])
