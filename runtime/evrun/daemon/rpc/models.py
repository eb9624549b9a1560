"""The calls of evrun.v1.PipelineService that describe models."""

from evrun.daemon.models.library import Models
from evrun.daemon.rpc.call import Call, Report
from evrun.daemon.rpc.grpc_server import Method
from evrun.daemon.rpc.health import PIPELINE_SERVICE
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.convert import require_known_fields


class ModelCalls:
    def __init__(self, models: Models, report: Report) -> None:
        self._models, self._report = models, report

    def methods(self) -> dict[str, Method]:
        return {
            f"/{PIPELINE_SERVICE}/ListModels": Method(self._list),
            f"/{PIPELINE_SERVICE}/GetModel": Method(self._get),
        }

    async def _list(self, call: Call) -> None:
        await call.only_request()
        response = pb.ListModelsResponse(models=await self._models.listed())
        await self._report(call, response.SerializeToString())

    async def _get(self, call: Call) -> None:
        require_known_fields(request := pb.GetModelRequest.FromString(await call.only_request()))
        response = pb.GetModelResponse(model=await self._models.info(request.name))
        await self._report(call, response.SerializeToString())
