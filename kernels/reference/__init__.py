"""NumPy models of the operations, which the firmware's bytes are compared with.

They are written from the manual and import no product code, so that both cannot share a mistake.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
