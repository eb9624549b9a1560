"""Counts how well a stage's results agree with those of a model's own code."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_CORNER_ERROR = 0.55  # pixels, of which BoxDecode's rounding takes 0.5
MOST_SCORE_ERROR = 1e-3


@dataclass
class Boxes:
    agreeing: int = 0
    only_ours: int = 0
    only_theirs: int = 0
    corner_error: float = 0
    score_error: float = 0

    def pair(
        self, ours: Any, theirs: NDArray[Any], labels: dict[int, str], size: tuple[int, int]
    ) -> list[tuple[int, int]]:
        """`theirs` has rows of x1, y1, x2, y2, score and class. Gives the rows that agree."""
        corners = theirs[:, :4].clip(0, size * 2)
        free, pairs = set(range(len(ours))), []
        for row, (box, (score, kind)) in enumerate(zip(corners, theirs[:, 4:], strict=True)):
            apart, off = abs(ours.xyxy - box).max(axis=1, initial=0), abs(ours.scores - score)
            alike = (apart < MOST_CORNER_ERROR) & (off < MOST_SCORE_ERROR) & (ours.classes == kind)
            fits = [n for n in free if alike[n] and ours.labels[n] == labels[int(kind)]]
            if fits:
                free.remove(best := min(fits, key=lambda n: off[n]))
                pairs.append((best, row))
                self.corner_error = max(self.corner_error, apart[best])
                self.score_error = max(self.score_error, off[best])
            elif min(box[2:] - box[:2]) >= 1:  # evrun drops a box that rounds to nothing
                self.only_theirs += 1
        self.agreeing += len(pairs)
        # Ultralytics drops a box whose mask is empty.
        self.only_ours += sum(ours.masks is None or bool(ours.masks[n].any()) for n in free)
        return pairs

    def __bool__(self) -> bool:
        return self.agreeing >= 10 and not self.only_ours and not self.only_theirs

    def __str__(self) -> str:
        return (
            f"{self.agreeing} boxes agree, {self.only_ours} are only ours and {self.only_theirs} "
            f"only theirs; corners differ by at most {self.corner_error:.2f} pixels, and scores "
            f"by {self.score_error:.1g}"
        )


@dataclass
class Classes:
    same: list[bool] = field(default_factory=list)
    winners: set[int] = field(default_factory=set)
    score_error: float = 0

    def add(self, ours: Any, row: int, chances: NDArray[Any], labels: Any) -> None:
        best = np.argsort(-chances, kind="stable")[: ours.classes.shape[1]].tolist()
        names = [labels[number] for number in best]
        self.same.append(ours.classes[row].tolist() == best and ours.labels[row] == names)
        self.winners.add(best[0])
        self.score_error = max(self.score_error, abs(ours.scores[row] - chances[best]).max())

    def __bool__(self) -> bool:
        return all(self.same) and len(self.winners) > 1 and bool(self.score_error < 1e-4)

    def __str__(self) -> str:
        return (
            f"the likeliest classes agree, in order, for {sum(self.same)} of {len(self.same)}; "
            f"scores differ by at most {self.score_error:.1g}"
        )
