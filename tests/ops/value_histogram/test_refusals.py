"""What ValueHistogram admits, and how it names what it does not."""

import math

import pytest

from evkernels.admission import Request, admit
from evrun import InvalidRequest, Strided, TensorSpec, ops
from evrun.v1 import value_histogram_pb2 as pb
from evrun.wire.convert import decode, encode


def floats(*shape, stride=None):
    return TensorSpec(shape, "float32", *([Strided((stride,))] if stride else []))


def uints(*shape):
    return TensorSpec(shape, "uint32")


def request(ports=(), output=None, **parameters):
    specs = {"values": floats(9), **dict(ports)}
    outputs, op = (output,) if output else (), ops.ValueHistogram(**parameters)
    return Request(op, tuple(specs.values()), outputs, input_ports=tuple(specs))


UINTS = {"values": uints(9)}


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (request(bins=2), "domain", "either a domain or edges.* got neither"),
        (request(domain="auto", edges=[0, 1]), "edges", "parameter domain and the parameter edges"),
        (request({"domain": floats(2)}, domain=(0, 1)), "domain", "and the port domain"),
        (request({"domain": floats(2), "edges": floats(3)}), "edges", "and the port edges"),
        (request(domain=(0, 1)), "bins", "is required"),
        (request(domain=(0, 1), bins=0), "bins", r"1\.\.1073741823, got 0"),
        (request(domain=(2, 1), bins=2), "domain", r"low <= high, got \(2.0, 1.0\)"),
        (request(domain=(0, 1e39), bins=2), "domain[1]", "finite as a float32"),
        (request(UINTS, domain=(-1, 1), bins=2), "domain[0]", r"0\.\.4294967295 .* got -1"),
        (request(UINTS, edges=[0, 1.5]), "edges[1]", "whole number.* got 1.5"),
        (request(UINTS, edges=[0, math.nan]), "edges[1]", "got nan"),
        (request(edges=[0, 2, 2]), "edges[2]", "must exceed the edge before it, 2.0, got 2.0$"),
        (request(edges=[1, 1 + 1e-9]), "edges[1]", "the same float32"),
        (request(edges=[]), "edges", r"2\.\.257 entries, got 0"),
        (request(edges=range(258)), "edges", "got 258; pass more on the port"),
        (request(edges=[0, 1, 2], bins=3), "edges", "one more than the 3 bins, got 3"),
        (request({"edges": floats(5)}, bins=3), "edges", "one more than the 3 bins, got 5"),
        (request({"edges": floats(1)}), "inputs[1].shape", r"2 or more, got \[1\]"),
        (request({"edges": uints(3)}), "inputs[1].dtype", "must be float32, got uint32"),
        (request({"edges": floats(3, stride=8)}), "inputs[1].layout", "Contiguous"),
        (request({"domain": floats(3)}, bins=2), "inputs[1].shape", r"\[2\]"),
        (request({"mask": uints(8)}, edges=[0, 1]), "mask", "9 rows of the values, got 8"),
        (request({"values": TensorSpec((9,), "float16")}, edges=[0, 1]), "inputs[0].dtype", "16"),
        (request(output=uints(3), edges=[0, 1, 2]), "outputs[0].shape", r"\[2\]"),
        (request(output=uints(0), domain="auto"), "outputs[0].shape", "1 or more"),
        (request(output=floats(2), domain="auto"), "outputs[0].dtype", "uint32"),
    ],
)
def test_an_invalid_request(call, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        admit(call)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("domain", "said"), [("all", "sequence or 'auto'"), (3, "sequence or 'auto'"), ([1], "of 2")]
)
def test_a_domain_is_a_pair_or_auto(domain, said):
    with pytest.raises(InvalidRequest, match=f"domain: .*{said}"):
        ops.ValueHistogram(domain=domain)


@pytest.mark.parametrize("domain", [None, "auto", (0, 2**32 - 1)])
def test_a_domain_crosses_the_wire(domain):
    op = ops.ValueHistogram(domain=domain)
    assert decode(ops.ValueHistogram, encode(op, pb.ValueHistogram())) == op


@pytest.mark.parametrize("domain", [{}, {"rule": 9}, {"rule": 1, "values": [0, 1]}])
def test_a_message_needs_a_pair_or_a_known_rule(domain):
    with pytest.raises(InvalidRequest, match=r"^domain"):
        decode(ops.ValueHistogram, pb.ValueHistogram(domain=domain))


def test_the_edges_or_the_output_give_the_bins():
    for call in (request(edges=range(257)), request({"edges": floats(257)})):
        assert admit(call).output_specs == (uints(256),)
    assert admit(request(output=uints(7), domain="auto")).output_specs == (uints(7),)


def test_only_auto_on_strided_values_is_a_further_extension():
    def extensions(stride, domain):
        return admit(
            request({"values": floats(9, stride=stride)}, bins=2, domain=domain)
        ).extensions

    assert extensions(8, "auto") == ("value_histogram", "strided_auto_domain")
    assert extensions(4, "auto") == extensions(8, (0, 1)) == ("value_histogram",)


def test_memory_does_not_grow_with_the_rows():
    few, many = (admit(request({"values": floats(n)}, bins=9, domain="auto")) for n in (9, 10**8))
    (few,), (many,) = few.steps, many.steps
    assert (few.workspace, len(few.descriptor)) == (many.workspace, len(many.descriptor))
