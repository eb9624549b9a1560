"""The peers of the service rows: a bare gRPC echo, and a plain gRPC server that calls OpenCV."""

import argparse
import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import cv2
import grpc
import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

from bench.jobs import LETTERBOX, HostJob
from bench.peers.preproc.letterbox import Canvas
from evrun.daemon.process_tuning import keep_freed_memory

ECHO, LETTERBOX_STREAM, LETTERBOX_UNARY = "Echo", "LetterboxStream", "LetterboxUnary"
_CODEC: Any = (BytesValue.FromString, BytesValue.SerializeToString)
_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def open_channel(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, _OPTIONS)


def open_stream(channel: grpc.aio.Channel, method: str, reply_bytes: int = 0) -> Any:
    call = channel.stream_stream(f"/Plain/{method}", *reversed(_CODEC))
    return call(metadata=(("reply-bytes", str(reply_bytes)),))


@contextlib.asynccontextmanager
async def echo(address: str, reply_bytes: int) -> AsyncIterator[Any]:
    async with open_channel(address) as channel:
        call = open_stream(channel, ECHO, reply_bytes)
        yield call
        await call.done_writing()
        await call.code()


async def round_trip(call: Any, data: bytes) -> bytes:
    await call.write(BytesValue(value=data))
    reply: BytesValue = await call.read()
    return reply.value


def unary(channel: grpc.aio.Channel, method: str) -> Any:
    return channel.unary_unary(f"/Plain/{method}", *reversed(_CODEC))


async def _serve(addresses: list[str]) -> None:
    job = HostJob.named(LETTERBOX)
    canvas, (y, uv) = Canvas(job), job.arrays
    width, height = canvas.size
    small_y = np.empty((height, width), np.uint8)
    small_uv = np.empty((height // 2, width // 2, 2), np.uint8)

    async def letterbox(request: BytesValue, _: object = None) -> BytesValue:
        frame = np.frombuffer(request.value, np.uint8)
        cv2.resize(frame[: y.size].reshape(y.shape), (width, height), small_y)
        cv2.resize(frame[y.size :].reshape(uv.shape), (width // 2, height // 2), small_uv)
        cv2.cvtColorTwoPlane(small_y, small_uv, cv2.COLOR_YUV2RGB_NV12, canvas.area)
        return BytesValue(value=canvas.by_xor(canvas.area).tobytes())

    async def letterbox_stream(_: object, context: Any) -> None:
        while (request := await context.read()) is not grpc.aio.EOF:
            await context.write(await letterbox(request))

    async def answer(_: object, context: Any) -> None:
        reply = bytes(int(dict(context.invocation_metadata())["reply-bytes"]))
        while await context.read() is not grpc.aio.EOF:
            await context.write(BytesValue(value=reply))

    methods: dict[str, Any] = {
        ECHO: grpc.stream_stream_rpc_method_handler(answer, *_CODEC),
        LETTERBOX_STREAM: grpc.stream_stream_rpc_method_handler(letterbox_stream, *_CODEC),
        LETTERBOX_UNARY: grpc.unary_unary_rpc_method_handler(letterbox, *_CODEC),
    }
    handler = grpc.method_handlers_generic_handler("Plain", methods)
    server = grpc.aio.server(handlers=[handler], options=_OPTIONS)
    unix, tcp = addresses
    server.add_insecure_port(unix)
    port = server.add_insecure_port(tcp)
    await server.start()
    print(json.dumps({"listen": [unix, f"127.0.0.1:{port}"]}), file=sys.stderr, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("threads", type=int)
    parser.add_argument("--listen", action="append")
    flags = parser.parse_args()
    cv2.setNumThreads(flags.threads)
    keep_freed_memory()  # the peer gets the daemon's own tuning
    asyncio.run(_serve(flags.listen))
