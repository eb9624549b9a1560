"""The C library's record of what a signal does.

Setting a handler in Python drops any that a C library has put in front of Python's, as ROS does,
and the flag of `siginterrupt`. Writing the earlier record back restores both.
"""

import ctypes
import os
from collections.abc import Callable

ACTION_BYTES = 256  # more than any system's struct sigaction

# Takes a signal's number, a record to write or None, and room for the earlier record or None.
sigaction: Callable[..., object] = (
    ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: None
)
