"""What a `Classify` stage said, and its message."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrun.pipelines.detections import rounded
from evrun.v1 import pipeline_pb2 as pb


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Classifications:
    """A row for the frame, or for each detection in its order. `len()` gives their number, N.

    A row has the `top` likeliest classes, the likeliest first.

    Attributes:
        classes: int64 `[N, top]`.
        scores: float32 `[N, top]`, each a probability.
        labels: The names of those classes, as a list for each row.
    """

    classes: NDArray[np.int64]
    scores: NDArray[np.float32]
    labels: list[list[str]]

    def __len__(self) -> int:
        return len(self.labels)

    def to_list(self) -> list[dict[str, Any]]:
        """Returns each row's `labels`, `classes` and `scores`, for `json.dumps`."""
        rows = zip(self.labels, self.classes.tolist(), rounded(self.scores), strict=True)
        return [dict(zip(("labels", "classes", "scores"), row, strict=True)) for row in rows]


def encode_classifications(kinds: Classifications) -> pb.Classifications:
    message = pb.Classifications(top=kinds.classes.shape[1])
    rows = zip(kinds.labels, kinds.classes.tolist(), kinds.scores.tolist(), strict=True)
    for labels, classes, scores in rows:
        message.rows.add(labels=labels, class_ids=classes, scores=scores)
    return message


def classifications_in(message: pb.Classifications) -> Classifications:
    rows, shape = list(message.rows), (-1, message.top)
    return Classifications(
        classes=np.array([row.class_ids[:] for row in rows], np.int64).reshape(shape),
        scores=np.array([row.scores[:] for row in rows], np.float32).reshape(shape),
        labels=[row.labels[:] for row in rows],
    )
