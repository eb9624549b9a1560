"""SuperPoint through the SDK and plain gRPC, and its model against binary64 and OpenCV."""

import cv2
import grpc
import numpy as np
import pytest
from google.protobuf import json_format

from evkernels.ops.superpoint.contract import output_specs
from evrun import InvalidRequest, Unsupported, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from tests.ops.superpoint.heads import INT8_HEADS, PROFILES, as_dtype, point_bytes, random_heads

NOT_PUBLIC = "profile: a65_v1 has no public definition; use lightglue_v1 or magicleap_demo_v1"


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("profile", PROFILES)
async def test_a_frameworks_heads_give_softmax_scores_and_bilinear_descriptors(client, profile):
    logits, coarse = random_heads(9, 12, 4)
    framework = [np.ascontiguousarray(head.transpose(2, 0, 1))[None] for head in (logits, coarse)]
    op = ops.SuperPoint(profile=profile, border=0)
    result = await client.run(op, *(head.transpose(0, 2, 3, 1) for head in framework))
    (count,) = np.asarray(result["count"])
    points, scores, descriptors = (np.asarray(output)[:count] for output in list(result)[:3])
    assert 50 < count < 600

    x, y = points.astype(int).T
    powers = np.exp(np.float64(logits[y // 8, x // 8]))
    totals = powers.sum(axis=1) + 1e-5 * (profile == "magicleap_demo_v1")
    np.testing.assert_allclose(scores, powers[range(count), y % 8 * 8 + x % 8] / totals, rtol=2e-6)
    at = (points - 3.5) / (91.5, 67.5) * (11, 8) if profile == "lightglue_v1" else points / 8 - 0.5
    blends = cv2.remap(unit(coarse), np.float32(at[None]), None, cv2.INTER_LINEAR)[0]
    assert np.abs(descriptors - unit(blends)).mean() < 0.01  # OpenCV may round a position to 1/32


async def test_jobs_in_flight_each_have_their_own_context(client):
    op = ops.SuperPoint(profile="lightglue_v1", heads=INT8_HEADS)
    frames = [
        list(map(as_dtype, random_heads(6, 7, 20, seed), ("int8",) * 2, INT8_HEADS))
        for seed in range(4)
    ]
    plan = await client.prepare(op, frames[0], output_specs(30, 20, "int8"))
    for frame, job in [(frame, await plan.submit(frame)) for frame in frames]:
        assert b"".join(one.tobytes() for one in await job) == point_bytes(op, frame, 30, "int8")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
async def test_probabilities_are_refused_but_logits_that_resemble_them_are_not(client, dtype):
    logits, coarse = random_heads(4, 5, 8)
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    head = ops.Head("logits", 0, 1 / 255, -128) if dtype == "int8" else ops.Head("logits")
    op = ops.SuperPoint(profile="lightglue_v1", heads=[head, ops.Head("descriptors")])
    with pytest.raises(InvalidRequest, match="logits: must be from before softmax"):
        await client.run(op, as_dtype(chances, dtype, head), coarse)
    chances[-1, -1] = 0
    heads = [as_dtype(chances, dtype, head), coarse]
    assert b"".join(one.tobytes() for one in await client.run(op, *heads)) == point_bytes(op, heads)


async def test_the_sdk_refuses_the_vendors_own_profile(client):
    with pytest.raises(Unsupported, match=NOT_PUBLIC):
        await client.run(ops.SuperPoint(profile="a65_v1"), *random_heads(2, 2, 8))


def test_execute(daemon):
    heads = random_heads(4, 5, 8)

    def execute(**parameters):
        specs = [{"shape": list(head.shape), "dtype": "D_TYPE_FLOAT32"} for head in heads]
        request = {"operation": {"super_point": parameters}, "inputs": specs}
        message = json_format.ParseDict({"request": request}, ExecuteRequest())
        message.inputs.extend(head.tobytes() for head in heads)
        return b"".join(output.data for output in daemon.stub.Execute(message).outputs)

    zeros = {"threshold": 0, "nms_radius": 0, "border": 0}
    for profile, given in zip(PROFILES, ({}, zeros), strict=True):
        expected = point_bytes(ops.SuperPoint(profile=profile, **given), heads)
        assert execute(profile=f"SUPER_POINT_PROFILE_{profile.upper()}", **given) == expected
    for given, code, said in (
        ({"profile": "SUPER_POINT_PROFILE_A65_V1"}, grpc.StatusCode.UNIMPLEMENTED, NOT_PUBLIC),
        ({}, grpc.StatusCode.INVALID_ARGUMENT, "profile: is required"),
    ):
        with pytest.raises(grpc.RpcError) as raised:
            execute(**given)
        assert (raised.value.code(), raised.value.details()) == (code, said)
