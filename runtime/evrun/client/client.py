"""The client: what a program asks of a daemon."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from evkernels.contract import Operation
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import Buffer, DeviceTensor, invalidate
from evrun.client.connection.commands import Deadline, reason_for
from evrun.client.connection.session import ClientSession, Reconnector
from evrun.client.early_cancel import invalidates_if_cancelled_early
from evrun.client.graph import Graph
from evrun.client.jobs import Plan, Result, bind_ports, start_job
from evrun.client.ports import Outputs
from evrun.client.requests import OperationRequests
from evrun.client.tensor import require_spec
from evrun.errors import InvalidRequest, ResourceExhausted, Unsupported
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import decode
from evrun.wire.names import checked_model_name
from evrun.wire.status import CameraStatus, Status

# Pipelines are built on this module, and are loaded when they are first used.
if TYPE_CHECKING:
    from evrun.media.video.source import SourceLike
    from evrun.models.info import ModelInfo
    from evrun.pipelines.observation import Observation
    from evrun.pipelines.pipeline import Pipeline
    from evrun.pipelines.watching import CameraLike, Observations

_PICTURES_IN_FLIGHT = 16
_LIST_CAMERAS = "/evrun.v1.PipelineService/ListCameras"
_LIST_MODELS = "/evrun.v1.PipelineService/ListModels"
_GET_MODEL = "/evrun.v1.PipelineService/GetModel"


class Client:
    """A connection to a daemon, from [`local`][evrun.local] or [`connect`][evrun.connect].

    Any number of tasks on its event loop may use it at once. If its session is lost, the next call
    opens another, and the old one's plans and buffers are gone. Every call that needs the daemon
    raises `Unavailable` if the client is closed or the daemon cannot be reached, and
    `Unauthenticated` if a new session is refused for its credentials.
    """

    def __init__(self, reconnector: Reconnector, resources: contextlib.AsyncExitStack) -> None:
        self._reconnector = reconnector
        self._resources = resources
        self._requests = OperationRequests()
        self._pictures = asyncio.Semaphore(_PICTURES_IN_FLIGHT)
        self._tenant = ""  # whom a pipeline process runs its jobs for

    @property
    def address(self) -> str:
        """Where other programs can reach the same daemon."""
        return self._reconnector.latest.transport.address

    @property
    def shared_memory(self) -> bool:
        """Whether tensors bypass gRPC, as they do on the daemon's host."""
        return self._reconnector.latest.shared is not None

    @invalidates_if_cancelled_early
    async def run(
        self,
        op: Operation | Graph,
        /,
        *inputs: Any,
        outputs: Outputs | None = None,
        target: str | None = None,
        timeout: float | None = None,
        **ports: Any,
    ) -> Result:
        """Runs an operation or a graph, and waits for its result.

        If it fails or is cancelled, its device outputs are invalid until they are overwritten.

        Args:
            op: An operation from `evrun.ops`, or a [`Graph`][evrun.Graph].
            *inputs: An array, [`Tensor`][evrun.Tensor] or device tensor for each input, in port
                order. An array may have any strides, and its dtype is never converted.
            outputs: For each output, a device tensor to write, or the spec of a host tensor to get
                back. It is needed where the operation and its inputs do not determine the outputs.
                A graph also takes a dict of some of them by name.
            target: `"ev74"`, `"a65"` or `"mla"`. By default, the operation's first. A graph
                takes none.
            timeout: The most seconds to wait, including any time to open a new session.
            **ports: Inputs by name. An optional port may be None.

        Returns:
            The outputs, and where and how long the job ran.

        Raises:
            InvalidRequest: The request breaks the operation's rules.
            Unsupported: It is valid, but the target cannot run it.
            ResourceExhausted: It is over one of the daemon's limits.
            DeviceFault: The device failed, or an input is the output of a job that did not succeed.
            DeadlineExceeded: The timeout passed. The job may still finish.
        """
        try:
            if isinstance(op, Graph):
                request, sources, targets = op._admit(target).for_job(inputs, ports, outputs)
            else:
                request, sources, targets = self._requests.for_job(
                    op, target, inputs, ports, outputs
                )
            command = pb.Command()
            getattr(message := command.submit, request.message_field).CopyFrom(request.message)
            if self._tenant:
                message.tenant = self._tenant
            deadline = None if timeout is None else Deadline(timeout)
            session = self._reconnector.session_now() or await self._reconnector.session(deadline)
            transfer = bind_ports(session, message, request, sources, targets)
            job = start_job(session, command, transfer, request, targets, deadline)
        except BaseException as error:
            self._invalidate(outputs, (inputs, ports), reason_for(error))
            raise
        return await job

    async def prepare(
        self,
        op: Operation | Graph,
        /,
        inputs: Sequence[Any] | None = None,
        outputs: Sequence[Any] | None = None,
        target: str | None = None,
        **ports: Any,
    ) -> Plan:
        """Has the daemon check an operation or a graph once, for any number of jobs.

        Args:
            op: An operation from `evrun.ops`, or a [`Graph`][evrun.Graph]. A graph already has its
                specs and targets, so it takes no other argument.
            inputs: For each input in port order, a spec, or an array or tensor that has that spec.
            outputs: The same for each output, where `op` and its inputs do not determine them.
            target: `"ev74"`, `"a65"` or `"mla"`. By default, the operation's first.
            **ports: Inputs by name.

        Returns:
            The plan, whose `submit` starts a job.

        Raises:
            InvalidRequest: The request breaks the operation's rules.
            Unsupported: It is valid, but the target cannot run it.
            ResourceExhausted: It is over one of the daemon's limits, such as `session_plans`.
        """
        if isinstance(op, Graph):
            request = op._admit(target).for_plan(inputs, ports, outputs)
        else:
            request = self._requests.for_plan(op, target, inputs, ports, outputs)
        command = pb.Command()
        getattr(command.prepare, request.message_field).CopyFrom(request.message)
        session = await self._reconnector.session()
        reply = await session.queue.ask(command)
        return Plan(self._reconnector, session, reply.prepared, request)

    async def alloc(self, nbytes: int) -> Buffer:
        """Allocates device memory.

        Args:
            nbytes: Its size, which may be zero.

        Returns:
            A buffer that is filled with zeros.

        Raises:
            InvalidRequest: `nbytes` is negative, or not an integer.
            ResourceExhausted: The session or the daemon has too much memory or too many buffers.
        """
        nbytes = coercer(int)(nbytes, "nbytes")
        if nbytes < 0:
            raise InvalidRequest("nbytes", f"must not be negative, got {nbytes}")
        session = await self._reconnector.session()
        return await _new_buffer(session, pb.Command(allocate=pb.Allocate(size=nbytes)))

    async def import_fd(self, fd: int) -> Buffer:
        """Makes a buffer of memory that you already have, without copying it.

        Args:
            fd: A dma-buf, or a memfd that is sealed with `F_SEAL_SHRINK`. It stays yours to close.

        Returns:
            A buffer of the whole file. If the file cannot be written, it can only hold inputs.

        Raises:
            InvalidRequest: `fd` is not an open file of either kind.
            Unsupported: This client does not share memory with the daemon.
            ResourceExhausted: The file does not fit in the session's quota.
        """
        fd = coercer(int)(fd, "fd")
        session = await self._reconnector.session()
        if not session.shared:
            raise Unsupported("fd", "only a client that shares memory with the daemon can pass one")
        try:
            os.get_inheritable(fd)
        except (OSError, OverflowError):
            raise InvalidRequest("fd", f"must be an open file descriptor, got {fd}") from None
        return await _new_buffer(session, pb.Command(adopt=pb.Adopt()), fd)

    async def empty(self, spec: TensorSpec) -> DeviceTensor:
        """Allocates a device tensor.

        Args:
            spec: Its shape, dtype and layout.

        Returns:
            A tensor in a buffer of its own, which is filled with zeros.

        Raises:
            InvalidRequest: `spec` is not a `TensorSpec`.
            ResourceExhausted: The session or the daemon has too much memory or too many buffers.
        """
        return (await self.alloc(require_spec(spec, "spec").nbytes)).tensor(spec)

    def watch(
        self,
        pipeline: "Pipeline | str",
        cameras: "Iterable[CameraLike] | CameraLike",
        *,
        fps: float | None = None,
        max_age: float | None = None,
        in_flight: int = 2,
        timeout: float = 5.0,
        wait: bool = False,
    ) -> "contextlib.AbstractAsyncContextManager[Observations]":
        """Runs a pipeline on cameras' frames, on the daemon's host. Use it in `async with`.

        It outlives a restart of the daemon. A live camera then goes on with a discontinuity, and a
        recording goes on from its next frame.

        Args:
            pipeline: A [`Pipeline`][evrun.Pipeline], or the name of one in the daemon's settings.
            cameras: A string names one of the daemon's cameras. A `media.Source` or a `Path` is
                opened here, and its packets are sent for this watch alone.
            fps: The most frames a second to take from each camera. A recording's own clock counts.
            max_age: A live frame is dropped once it is this many seconds old. At most 86400.
            in_flight: For each camera, how many frames may be in the pipeline or have a result
                that you have yet to take, from 1 to 256.
            timeout: For your own sources, as in `media.process`.
            wait: For your own sources, as in `media.process`.

        Returns:
            A context manager that gives the [`Observations`][evrun.Observations].

        Raises:
            InvalidRequest: An argument is invalid, the daemon has no such camera or pipeline, or
                a file is missing or has no video.
            ResourceExhausted: It is over one of the daemon's limits, such as `watchers`.
            Unsupported: The daemon, or this process if it has sources, lacks the `camera` extra.
        """
        from evrun.pipelines.watching import watch

        return watch(self, pipeline, cameras, fps, max_age, in_flight, timeout, wait)

    def publish(
        self, source: "SourceLike", *, name: str, timeout: float = 5.0, wait: bool = False
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Lets other programs watch a source by name, for as long as an `async with` lasts.

        H.264, H.265 and MJPEG travel as their own packets. It reconnects to the camera and to the
        daemon by itself. An error that ends it is logged at once, and raised when the block ends.

        Args:
            source: A URL, a V4L2 device, a `media.Source`, or the path of a recording, which
                plays in a loop at its own rate.
            name: Up to 64 letters, digits, spaces, `.`, `-` and `_`.
            timeout: As in `media.open_camera`.
            wait: As in `media.open_camera`.

        Returns:
            A context manager that gives nothing.

        Raises:
            InvalidRequest: The name is invalid or taken, or the daemon cannot decode the video.
            ResourceExhausted: It is over one of the daemon's limits, such as `publishers`.
            Error: Any error of `media.open_camera`.
        """
        from evrun.pipelines.publishing import publish

        return publish(self, source, name, timeout, wait)

    async def apply(
        self, pipeline: "Pipeline | str", image: Any, *, draft: bool = False
    ) -> "Observation":
        """Runs a pipeline on one picture, on the daemon's host.

        Any number of calls may be made at once. Sixteen are sent at a time.

        Args:
            pipeline: A [`Pipeline`][evrun.Pipeline], or the name of one in the daemon's settings.
            image: The bytes of a JPEG, PNG or WebP file, the path of any image file, a `Frame`,
                or uint8 RGB or gray pixels `[H, W, C]`. Those three formats travel encoded.
            draft: Whether a `ModelInput` may start from a JPEG that is decoded at a half, a quarter
                or an eighth of its size, as with Pillow's `draft()`. It is faster, and not exact.

        Returns:
            Each stage's result.

        Raises:
            InvalidRequest: The picture cannot be read, or the daemon has no such pipeline.
            ResourceExhausted: It is over one of the daemon's limits, such as `picture_pixels`.
        """
        from evrun.pipelines.applying import apply

        return await apply(self, pipeline, image, draft)

    def apply_each(
        self, pipeline: "Pipeline | str", images: Iterable[Any], *, draft: bool = False
    ) -> "AsyncGenerator[Observation, None]":
        """Runs a pipeline on many pictures, with enough in flight to use the daemon's every core.

        Args:
            pipeline: As for `apply`.
            images: Anything that `apply` takes. It is read a little ahead, so it may be endless.
            draft: As for `apply`.

        Returns:
            An async iterator of their observations, in order. It ends with the first error.
        """
        from evrun.pipelines.applying import apply_each

        return apply_each(self, pipeline, images, draft)

    async def cameras(self) -> list[CameraStatus]:
        """Returns a [`CameraStatus`][evrun.CameraStatus] for each camera that can be watched."""
        from evrun.v1.pipeline_service_pb2 import ListCamerasResponse

        calls = (await self._reconnector.stream()).calls
        response = ListCamerasResponse.FromString(await calls.ask(_LIST_CAMERAS, b""))
        return [decode(CameraStatus, camera, strict=False) for camera in response.cameras]

    async def models(self) -> "list[ModelInfo]":
        """Describes every model in the daemon's folder, even those that cannot run.

        The daemon loads each one that it has not seen before, which can take seconds.

        Returns:
            A [`ModelInfo`][evrun.ModelInfo] for each, by name. It is empty if there is no folder.

        Raises:
            Unsupported: The daemon has a model folder, and lacks the `models` extra.
        """
        from evrun.models.info import model_info_in
        from evrun.v1.pipeline_service_pb2 import ListModelsResponse

        calls = (await self._reconnector.stream()).calls
        response = ListModelsResponse.FromString(await calls.ask(_LIST_MODELS, b""))
        return [model_info_in(model) for model in response.models]

    async def model(self, name: str) -> "ModelInfo":
        """Has the daemon load one of its models, unless it has already loaded the same files.

        Args:
            name: The `NAME` of `NAME.onnx` or `NAME/model.onnx` in the daemon's model folder.

        Returns:
            Its [`ModelInfo`][evrun.ModelInfo], which [`ops.Infer`][evrun.ops.Infer] takes.

        Raises:
            InvalidRequest: The name is a path, or there is no such model, or it cannot run.
            Unsupported: The daemon lacks the `models` extra.
        """
        from evrun.models.info import model_info_in
        from evrun.v1.pipeline_service_pb2 import GetModelRequest, GetModelResponse

        request = GetModelRequest(name=checked_model_name(name, "model")).SerializeToString()
        calls = (await self._reconnector.stream()).calls
        return model_info_in(
            GetModelResponse.FromString(await calls.ask(_GET_MODEL, request)).model
        )

    async def status(self) -> Status:
        """Returns the daemon's devices, limits, sessions and use of memory at this moment."""
        return await (await self._reconnector.stream()).status()

    async def close(self) -> None:
        """Ends the session, and a private daemon with it. It may be repeated.

        The session's plans and buffers are freed, and its jobs that have not started never do.
        """
        await self._resources.aclose()

    def _invalidate(self, outputs: Any, inputs: Any, reason: str) -> None:
        invalidate(self._reconnector.latest, outputs, inputs, reason)


async def _new_buffer(session: ClientSession, command: pb.Command, fd: int | None = None) -> Buffer:
    trims = session.queue.staging.trims
    try:
        reply = await session.queue.ask(command, fd=fd)
    except ResourceExhausted:
        if session.queue.staging.trims == trims:  # or our own staging may have been in the way
            raise
        reply = await session.queue.ask(command, fd=fd)
    return Buffer(session, reply.allocated.handle, reply.allocated.size, reply.allocated.needs_sync)
