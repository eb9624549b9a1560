"""Upper bounds on the heap that plans and their admission take, which tests check."""

from collections.abc import Iterable, Sequence

from evkernels.graph import GraphAdmission
from evkernels.layouts import Contiguous, MlaCBlocked, MlaTiled, Planar, Strided
from evkernels.pacing import paced
from evkernels.plan import GRAPH, Plan, Step
from evkernels.spec import TensorSpec
from evrun.daemon.executor.binding import BoundPlan

_PLAN_BYTES = 1280  # with its cached properties, and its entry in the cache
_STEP_BYTES = 640
_MODEL_KEY_BYTES, _NAME_BYTES, _BYTES_PER_LETTER = 256, 80, 4
_PORT_BYTES = 208  # of a step
_NAMED_PORT_BYTES = 224  # of a graph, without the letters of its name
_SPEC_BYTES = 336
_TUPLE_BYTES, _ENTRY_BYTES, _INTEGER_BYTES = 56, 8, 48
_SHARED_INTEGERS = range(257)
_BINDING_BYTES, _BOUND_STEP_BYTES, _LOCATION_BYTES, _SLOT_BYTES = 640, 384, 144, 80
_FACTS_BYTES = 64  # of a step, without their serialised bytes
_PARSED_FACTS_BYTES_PER_BYTE = 24

# What lasts only as long as admission.
_OPERATION_BYTES = 8 << 10
_BYTES_PER_ENTRY, _BYTES_PER_BYTE = 512, 8
_LARGEST_ENTRY = 96  # serialised. Any other bytes become at most a string or a list of floats
_NAMED_VALUE_BYTES, _NUMBERED_VALUE_BYTES = 384, 448


def plan_bytes(plan: Plan, facts: Sequence[bytes]) -> int:
    nbytes = _PLAN_BYTES + sum(map(_step_bytes, paced(plan.steps)))
    nbytes += _FACTS_BYTES * len(facts) + sum(map(len, facts))
    if plan.operation == GRAPH:
        ports = paced((*plan.inputs, *plan.outputs))
        nbytes += sum(_NAMED_PORT_BYTES + len(need.name) for need in ports)
    return nbytes + _specs_bytes((*plan.input_specs, *plan.output_specs, *plan.intermediates))


def inline_binding_bytes(bound: BoundPlan) -> int:
    """For a binding that has no views."""
    nbytes = _BINDING_BYTES + _LOCATION_BYTES * len(bound.values)
    for each in paced(bound.steps):
        nbytes += _BOUND_STEP_BYTES + _SLOT_BYTES * len(each.scratch_slots)
        if each.submission.descriptor is not each.step.descriptor:
            nbytes += len(each.submission.descriptor)
    return nbytes


def reply_bytes(facts: Sequence[bytes]) -> int:
    """What these serialised facts take once they are parsed."""
    return _FACTS_BYTES * len(facts) + _PARSED_FACTS_BYTES_PER_BYTE * sum(map(len, facts))


def admission_bytes(entries: int, size: int) -> int:
    """The peak while an operation is admitted, given the entries and the size of its message."""
    in_entries = min(size, _LARGEST_ENTRY * entries)  # these count twice, as integers are larger
    return _OPERATION_BYTES + _BYTES_PER_ENTRY * entries + _BYTES_PER_BYTE * (size + in_entries)


def values_bytes(specs: Sequence[TensorSpec]) -> int:
    """What a graph's admission keeps for values with these specs."""
    return _NAMED_VALUE_BYTES * len(specs) + _specs_bytes(specs)


def last_step_bytes(admission: GraphAdmission, facts: bytes) -> int:
    """What a graph's admission keeps for the step that was just added."""
    step, _, writes, _ = admission.steps[-1]
    written = values_bytes([admission.specs[name] for name in writes])
    return _step_bytes(step) + written + _FACTS_BYTES + len(facts)


def finishing_bytes(admission: GraphAdmission, values: int) -> int:
    """What making and binding a graph's plan adds. `values` counts each read of one too."""
    steps = sum([_STEP_BYTES + len(each.step.descriptor) for each in admission.steps])
    return steps + _NUMBERED_VALUE_BYTES * values


def _step_bytes(step: Step) -> int:
    nbytes = (
        _STEP_BYTES + len(step.descriptor) + _PORT_BYTES * (len(step.inputs) + len(step.outputs))
    )
    if step.model:  # whose names come from the request
        names = [
            step.model.name,
            step.model.revision,
            *(p.name for p in step.inputs + step.outputs),
        ]
        nbytes += _MODEL_KEY_BYTES + sum([_NAME_BYTES + _BYTES_PER_LETTER * len(n) for n in names])
    return nbytes


def _specs_bytes(specs: Iterable[TensorSpec]) -> int:
    """A spec that appears several times is counted once."""
    nbytes = 0
    for spec in paced({id(spec): spec for spec in paced(specs)}.values()):
        nbytes += _SPEC_BYTES + _integers_bytes(spec.shape)
        match spec.layout:
            case Strided(integers) | MlaCBlocked(integers):
                nbytes += _integers_bytes(integers)
            case MlaTiled(tile, _, axes):
                nbytes += _integers_bytes(tile) + _integers_bytes(axes or ())
            case Contiguous() | Planar():
                pass
    return nbytes


def _integers_bytes(integers: tuple[int, ...]) -> int:
    own = sum([integer not in _SHARED_INTEGERS for integer in integers])
    return _TUPLE_BYTES + _ENTRY_BYTES * len(integers) + _INTEGER_BYTES * own
