"""The requests that cost the most to admit, for their size or in all, as serialised messages."""

from evrun.v1 import graph_pb2, job_pb2, preproc_pb2, session_pb2
from evrun.wire.records import length_head

CHUNKS = 256  # the work and the memory are linear in this, and so in the 4096 that are allowed
REDUCE = {"reduce": {"kind": "REDUCE_KIND_SUM"}}


def spec(*shape, dtype="UINT32", **layout):
    return {"shape": shape, "dtype": f"D_TYPE_{dtype}", "layout": layout or None}


def column(specs, operation=REDUCE, ports=("values", "mask")):
    names = [port for port in ports for _ in specs]
    inputs = specs * len(ports)
    return job_pb2.Request(operation=operation, inputs=inputs, input_ports=names)


def strided_chunks(count):
    return [spec(300 + at, strided={"byte_strides": [400]}) for at in range(count)]


def tiled(at):
    tile = {"tile": [300] * 4, "axes": {"values": [2, 3, 4, 5]}}
    return spec(300 + at, 300, 301, 301, 301, 301, dtype="INT8", mla_tiled=tile)


def crops(rois, side=32, **parameters):
    """The fields that a Request and a Step have in common."""
    destination = {"width": side, "height": side}
    preproc = {"destination": destination, "source_rois": {"values": rois}, **parameters}
    return {"operation": {"preproc": preproc}, "outputs": [spec(50, side, side, 1, dtype="UINT8")]}


def gray_crops(rois, side=32, **parameters):
    formats = {"input_format": "INPUT_FORMAT_GRAY", "output_format": "OUTPUT_FORMAT_GRAY"}
    return crops(rois, side, **formats, **parameters)


def placed_rois(count):
    where = {"x": 300, "y": 300, "width": 300, "height": 300}
    return [{**where, "destination": where}] * count


IMAGE = spec(480, 640, 1, dtype="UINT8")


def cropping(rois, side=32, **parameters):
    return job_pb2.Request(inputs=[IMAGE], **gray_crops(rois, side, **parameters))


def graph(inputs, steps, port):
    """Its inputs are named x0, x1..., and each step's `port` is an output."""
    return graph_pb2.Graph(
        inputs=[{"name": f"x{at}", "spec": each} for at, each in enumerate(inputs)],
        steps=steps,
        outputs=[{"name": f"o{at}", "value": f"{at}.{port}"} for at in range(len(steps))],
    )


def chunk_graph(chunks, name_length=0):
    names = [f"x{at}".ljust(name_length, "_") for at in range(chunks)]
    step = {"operation": REDUCE, "inputs": names, "input_ports": ["values"] * chunks}
    message = graph(strided_chunks(chunks), [step], "output")
    for entry, name in zip(message.inputs, names, strict=True):
        entry.name = name
    return message


def edges(count=257):
    operation = {"value_histogram": {"edges": {"values": [at / 2 for at in range(count)]}}}
    return job_pb2.Request(operation=operation, inputs=[spec(100, dtype="FLOAT32")])


def yolo(levels=6):
    """The fields of a BoxDecode with the most heads, all tiled, and those heads' specs."""
    roles = {"BOXES": 64, "SCORES": 80, "MASK_COEFFICIENTS": 32}
    heads = [(role, at, 64 >> at, depth) for at in range(levels) for role, depth in roles.items()]
    heads.append(("MASK_BASIS", 0, 160, 32))
    parameters = {
        "profile": "BOX_PROFILE_YOLO_DFL_V1",
        "task": "BOX_TASK_SEGMENTATION",
        "num_classes": 80,
        "model_input_size": [512, 512],
        "original_image_size": [512, 512],
        "heads": {
            "values": [
                {"role": f"HEAD_ROLE_{role}", "level": level, "scale": 0.1}
                for role, level, _, _ in heads
            ]
        },
    }
    layout = {"mla_tiled": {"tile": [2, 2, 16]}}
    return {"box_decode": parameters}, [
        spec(side, side, depth, dtype="INT8", **layout) for _, _, side, depth in heads
    ]


def valid_requests(chunks=CHUNKS, steps=8):
    detect, heads = yolo()
    names = [f"x{at}" for at in range(len(heads))]
    auto = {"value_histogram": {"bins": 4, "domain": {"rule": "DOMAIN_RULE_AUTO"}}}
    averaged = {"interpolation": "INTERPOLATION_BOX_AVERAGE"}
    tiny_rois = [{"width": 1, "height": 1}] * 50
    reads = {"operation": REDUCE, "inputs": ["x0"] * chunks, "input_ports": ["values"] * chunks}
    return {
        "equal chunks": column([spec(5)] * chunks),
        "distinct chunks": column([spec(at) for at in range(chunks)], ports=["values"]),
        "strided chunks": column(strided_chunks(chunks), {"scan": {}}, ["values"]),
        "chunks of a histogram": column([spec(5)] * chunks, auto),
        "edges": edges(),
        "empty rois": cropping([{}] * chunks),
        "placed rois": cropping(placed_rois(chunks), 600),
        "few averaged rois": cropping(tiny_rois[:14], 4096, **averaged),
        "averaged rois": cropping(tiny_rois, 4096, **averaged),
        "heads": job_pb2.Request(operation=detect, inputs=heads),
        "graph of chunks": chunk_graph(chunks),
        "graph of long names": chunk_graph(chunks, 64),
        "graph that reads one value": graph([spec(5)], [reads], "output"),
        "graph of unread inputs": graph(
            [spec(5), *map(tiled, range(chunks // 4))],
            [{"operation": REDUCE, "inputs": ["x0"]}],
            "output",
        ),
        "graph of small steps": graph(
            [spec(5)], [{"operation": REDUCE, "inputs": ["x0"]}] * steps * 4, "output"
        ),
        "graph of rois": graph(
            [IMAGE], [{"inputs": ["x0"], **gray_crops(tiny_rois)}] * (steps // 4), "image"
        ),
        "graph of heads": graph(heads, [{"operation": detect, "inputs": names}] * steps, "masks"),
    }


def nested(data, *numbers):
    """The bytes of a message that has `data` at this path of field numbers."""
    for number in reversed(numbers):
        data = length_head(number, len(data)) + data
    return data


def refused_requests(size=128 << 10, chunks=CHUNKS):
    """Each has the start of its refusal."""
    request, half = job_pb2.Request.FromString, size // 2
    rois = (1, 2, preproc_pb2.Preproc.SOURCE_ROIS_FIELD_NUMBER)
    valid, unknown = edges(2).SerializeToString(), b"\x78\0" * half
    valid_graph = chunk_graph(1).SerializeToString()
    parse_graph = graph_pb2.Graph.FromString
    many_heads = {"heads": {"values": [{"role": "HEAD_ROLE_LOGITS"}] * chunks}}
    points = {"super_point": {"profile": "SUPER_POINT_PROFILE_LIGHTGLUE_V1", **many_heads}}
    long_name = graph([spec(5)], [{"operation": REDUCE, "inputs": ["é" + "x" * size]}], "output")
    return {
        "inputs": (request(valid + b"\x12\0" * half), "inputs: may have at most 8256"),
        "outputs": (request(valid + b"\x1a\0" * half), "outputs: may have at most 64"),
        "ports": (request(valid + b"\x2a\0" * half), "input_ports: may have at most 8256"),
        "rois": (request(nested(b"\x0a\0" * half, *rois)), "source_rois: may have at most 4096"),
        "axes": (request(nested(b"\x81\1" * half, 2, 1)), "inputs[0].shape: may have at most 64"),
        "unknown fields": (request(valid + unknown), "Request has a field numbered 15"),
        "unknown in a spec": (request(nested(unknown, 2)), "inputs[0]: TensorSpec has a field"),
        "unknown in a graph": (parse_graph(valid_graph + unknown), "Graph has a field numbered"),
        "unknown in an input": (parse_graph(nested(unknown, 1)), "inputs[0]: GraphInput has a"),
        "edges": (edges(4096), "edges: must have 2..257 entries"),
        "heads": (job_pb2.Request(operation=points), "heads: must be one logits head"),
        "tiled chunks": (
            job_pb2.Request(operation=REDUCE, inputs=map(tiled, range(chunks // 4))),
            "inputs: this Reduce takes 1",
        ),
        "port names": (
            column([spec(5)], ports=[f"{at:0200}" for at in range(chunks)]),
            "input_ports[0]: must be one of",
        ),
        "graph inputs": (parse_graph(b"\x0a\0" * half), "inputs: may have at most 8256"),
        "graph outputs": (parse_graph(b"\x1a\0" * half), "outputs: may have at most 4096"),
        "step outputs": (parse_graph(nested(b"\x1a\0" * half, 2)), "steps[0].outputs: may have"),
        "long name": (long_name, "steps[0].inputs[0]: (Reduce, port values) must name an input"),
    }


def command_of(message, kind=session_pb2.Prepare):
    return kind(**{"graph" if isinstance(message, graph_pb2.Graph) else "request": message})
