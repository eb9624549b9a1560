"""Infer: fits a request's tensors to the ports of its model."""

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import MAX_RELOCATIONS
from evkernels.errors import InvalidRequest, shown
from evkernels.layouts import Contiguous, Planar
from evkernels.operands.checks import require_dtype, require_layout, require_outputs
from evkernels.ops.infer.descriptor import infer_desc
from evkernels.ops.infer.parameters import FREE, Infer, ModelPort, ModelSignature, has_batch, key_of
from evkernels.plan import Target
from evkernels.spec import MAX_RANK, TensorSpec

MAX_NAME = 128  # of a model, a revision or a port

Shape = tuple[int, ...]


class InferContract(Contract[Infer]):
    name = "infer"
    opcode = 1024  # beyond the firmware's
    abi_version = 1
    targets = (Target.MLA,)
    inputs = outputs = ()  # the model decides them
    parameters = Infer

    def input_ports(self, op: Infer) -> tuple[str, ...]:
        require_usable(op.model)
        return tuple(port.name for port in op.model.inputs)

    def output_ports(self, op: Infer) -> tuple[str, ...]:
        return tuple(port.name for port in op.model.outputs)

    def infer_outputs(self, op: Infer, inputs: Specs) -> Specs:
        return _outputs(op.model, _input_shapes(op.model, inputs))

    def encode(self, op: Infer, inputs: Specs, outputs: Specs) -> Encoding:
        model = op.model
        shapes = _input_shapes(model, inputs)
        expected = _outputs(model, shapes)
        require_outputs(outputs, dict(zip(self.output_ports(op), expected, strict=True)))
        shapes += [spec.shape for spec in expected]
        desc = infer_desc(len(shapes))()
        for port, shape in zip(desc.ports, shapes, strict=True):
            port.shape[: len(shape)] = shape
        spans = [port.span for port in desc.ports]
        return Encoding(
            desc,
            spans[: len(inputs)],
            spans[len(inputs) :],
            model.timeout_seconds,
            model=key_of(model),
        )


def require_usable(model: ModelSignature) -> None:
    """Refuses a signature that no model which can run has."""
    if not (model.inputs and model.outputs):
        raise InvalidRequest(
            "model",
            f"{shown(model.name)} has no inputs or no outputs; client.model(NAME) gives a "
            "model's ports, or says why it cannot run",
        )
    if (count := len(model.inputs) + len(model.outputs)) > MAX_RELOCATIONS:
        raise InvalidRequest("model", f"may have {MAX_RELOCATIONS} ports in all, got {count}")
    for name in (model.name, model.revision, *(p.name for p in model.inputs + model.outputs)):
        if len(name) > MAX_NAME or not name.isprintable():
            rule = f"a name may have {MAX_NAME} printable characters"
            raise InvalidRequest("model", f"{rule}, got {shown(name)}")
    for side, ports in (("inputs", model.inputs), ("outputs", model.outputs)):
        if len({port.name for port in ports}) < len(ports):
            raise InvalidRequest(f"model.{side}", "must have different names")
        for port in ports:
            fixed = port.shape[has_batch(model) :] if side == "outputs" else ()
            if len(port.shape) > MAX_RANK or not all(n > 0 or n == FREE for n in port.shape):
                rule = f"a port may have {MAX_RANK} axes, none of them empty"
                raise InvalidRequest(f"model.{side}", f"{rule}; got {port}")
            if FREE in fixed:
                raise InvalidRequest("model.outputs", f"only the batch may be free; got {port}")


def _input_shapes(model: ModelSignature, inputs: Specs) -> list[Shape]:
    """As the model sees them."""
    shapes, is_batched = list[Shape](), has_batch(model)
    for index, (port, spec) in enumerate(zip(model.inputs, inputs, strict=True)):
        field = f"inputs[{index}]"
        shapes.append(shape := _fitted(port, spec, is_batched, field))
        if is_batched and shape[0] != shapes[0][0]:
            raise InvalidRequest(
                f"{field}.shape",
                f"{port.name} must have the batch of {model.inputs[0].name}, {shapes[0][0]}; "
                f"got {shape[0]}",
            )
        if is_batched and not 1 <= shape[0] <= model.max_batch:
            raise InvalidRequest(
                f"{field}.shape",
                f"the batch must be in 1..{model.max_batch}, got {shape[0]}; split it, or raise "
                f"max_batch in {model.name}.toml",
            )
    return shapes


def _fitted(port: ModelPort, spec: TensorSpec, is_batched: bool, field: str) -> Shape:
    require_dtype(spec, field, port.name, [port.dtype])
    require_layout(spec, field, port.name, (Contiguous, Planar))
    is_planar = isinstance(spec.layout, Planar)
    stored = _channels_first(spec.shape) if is_planar else spec.shape
    if (shape := _matched(port, stored, is_batched)) is not None:
        return shape
    got = f"{spec}, which is stored as {list(stored)}" if is_planar else f"{list(stored)}"
    other = spec.shape if is_planar else _channels_first(stored)
    if _matched(port, other, is_batched) is not None:
        got += "; use Contiguous" if is_planar else "; put the channels first, or use Planar"
    wanted = ["any" if extent == FREE else str(extent) for extent in port.shape]
    wanted[:is_batched] = ["N"] * is_batched
    raise InvalidRequest(f"{field}.shape", f"{port.name} must be [{', '.join(wanted)}], got {got}")


def _matched(port: ModelPort, stored: Shape, is_batched: bool) -> Shape | None:
    if len(stored) == len(port.shape) - 1 and port.shape[0] in (1, FREE):
        stored = (1, *stored)
    if len(stored) != len(port.shape):
        return None
    pairs = list(zip(stored, port.shape, strict=True))[is_batched:]
    return stored if all(got > 0 and wanted in (got, FREE) for got, wanted in pairs) else None


def _channels_first(shape: Shape) -> Shape:
    return (*shape[:-3], *shape[-1:], *shape[-3:-1])


def _outputs(model: ModelSignature, input_shapes: list[Shape]) -> list[TensorSpec]:
    batch = input_shapes[0][: has_batch(model)]
    return [TensorSpec((*batch, *port.shape[len(batch) :]), port.dtype) for port in model.outputs]
