"""Checks a model's labels, which go on to terminals, logs and pictures."""

import re
from typing import Any

from evkernels.errors import shown
from evrun.errors import InvalidRequest

MOST_LABELS = 32768  # ImageNet-21k has 21,843
LONGEST_LABEL = 256
MOST_LABEL_BYTES = 1 << 20

# Control codes, line separators, overrides of the writing direction, and lone surrogates.
_NOT_TEXT = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def labels_in(given: Any, field: str) -> tuple[str, ...]:
    """From a list, or from a table whose keys count from 0."""
    if not isinstance(given, list | dict):
        raise InvalidRequest(field, f"must be a list of labels, got {shown(given)}")
    if not 1 <= len(given) <= MOST_LABELS:
        raise InvalidRequest(field, f"must have from 1 to {MOST_LABELS} labels, got {len(given)}")
    if isinstance(given, dict):
        numbered: dict[int, Any] = {n: given.get(n, given.get(str(n))) for n in range(len(given))}
        if gaps := [n for n, label in numbered.items() if label is None]:
            raise InvalidRequest(field, f"must number its labels from 0, but has no {gaps[0]}")
        given = list(numbered.values())
    for index, label in enumerate(given):
        if not isinstance(label, str) or _NOT_TEXT.search(label) or len(label) > LONGEST_LABEL:
            rule = f"must be text of at most {LONGEST_LABEL} characters, with no control codes"
            raise InvalidRequest(f"{field}[{index}]", f"{rule}; got {shown(label)}")
    if (nbytes := sum(len(label.encode()) for label in given)) > MOST_LABEL_BYTES:
        raise InvalidRequest(field, f"must be at most {MOST_LABEL_BYTES} bytes, got {nbytes}")
    return tuple(given)
