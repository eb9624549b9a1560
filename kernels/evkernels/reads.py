"""What an admitted request or graph reads of each of its inputs."""

from collections.abc import Mapping, Sequence

from evkernels.admission import Request
from evkernels.graph import GraphRequest
from evkernels.ops import contract_of
from evkernels.regions import Regions
from evkernels.spec import TensorSpec


def request_reads(request: Request) -> Sequence[Regions]:
    """The request must give its outputs."""
    op = request.operation
    return contract_of(op).regions_read(op, request.inputs, request.outputs)


def graph_reads(graph: GraphRequest, specs: Mapping[str, TensorSpec]) -> Sequence[Regions]:
    """Each step must give its outputs. `specs` has every value of the graph, by name."""
    reads: dict[str, Regions] = {given.name: [] for given in graph.inputs}
    for step in graph.steps:
        request = Request(step.operation, tuple(specs[name] for name in step.inputs), step.outputs)
        for name, regions in zip(step.inputs, request_reads(request), strict=True):
            if (earlier := reads.get(name)) is not None:
                reads[name] = None if regions is None else earlier + regions
        if step.when in reads:
            reads[step.when] = None
    return list(reads.values())
