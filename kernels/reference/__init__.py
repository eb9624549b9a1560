"""NumPy models of the operations, which the firmware's bytes are compared with.

They are written from the manual and import no product code, so that both cannot share a mistake.

Each is named after its operation's folder, and has `results(op, inputs, outputs)`. That takes the
parameters, the inputs' values and the outputs' specs. It gives each output as it is stored, with
zero in any holes. bfloat16 goes in and out as its bits.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
