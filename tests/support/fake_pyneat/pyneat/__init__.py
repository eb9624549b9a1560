"""A stand-in for the vendor's `pyneat`, as Neat 0.4's bindings show it. No board has checked it.

It has a part of the real names, and no others. Its messages are our own words, apart from the
error codes and `status=Timeout`. `tests.support.neat.FakeBoard` installs and controls it.
"""

# ruff: noqa: F401, F403

from . import _board, nodes
from ._enums import *
from ._errors import *
from ._graph import Graph, Run, Sample
from ._model import Model, ModelRunner, TensorConstraint
from ._options import *
from ._tensor import ImageSpec, Plane, Tensor

__version__ = _board.setting("version")
