import numpy as np

from evrun import MlaCBlocked, ops
from tests.support.tensors import random_values, stored


async def test_arrays_and_mla_tensors_give_numpys_indices(client):
    logits = random_values((6, 7, 21), "int8")
    for source in (logits, stored(logits, MlaCBlocked((4, 7, 21)))):
        result = await client.run(ops.Argmax(axis=0, keepdims=True), input=source)
        np.testing.assert_array_equal(
            np.asarray(result["indices"]), logits.argmax(0, keepdims=True).astype("i4"), strict=True
        )

    (scalar,) = await client.run(ops.Argmax(), np.float32([1, np.inf, np.nan, np.nan]))
    np.testing.assert_array_equal(np.asarray(scalar), np.int32(2), strict=True)
