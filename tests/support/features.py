"""Asks the model what a Fast or FastBrief must give."""

import dataclasses

from evrun import ops
from tests.models.features import features


def modelled_features(op, images):
    return features(images, describes=isinstance(op, ops.FastBrief), **dataclasses.asdict(op))


def modelled_bytes(op, images):
    return b"".join(output.tobytes() for output in modelled_features(op, images))
