"""Every method of PipelineService follows the rules for tokens and certificates."""

import contextlib
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode

from evrun.v1.pipeline_service_pb2 import DESCRIPTOR
from tests.support.credentials import TOKEN

SERVICE = DESCRIPTOR.services_by_name["PipelineService"]
# What an empty request gets once it is let in. None of these starts a pipeline process.
ADMITTED = dict.fromkeys(SERVICE.methods_by_name, StatusCode.INVALID_ARGUMENT) | {
    "ListCameras": StatusCode.OK,
    "ListPipelines": StatusCode.OK,
    "ListModels": StatusCode.OK,
}


def codes(channel, token=None):
    metadata, found = [("authorization", f"Bearer {token}")] if token else [], {}
    with channel:
        for name in SERVICE.methods_by_name:
            call = channel.unary_stream(f"/{SERVICE.full_name}/{name}")(b"", metadata=metadata)
            with contextlib.suppress(grpc.RpcError):
                list(call)
            found[name] = call.code()
    return found


def over_tls(daemon, credentials, identity=None):
    names = ["ca.pem", f"{identity}.key", f"{identity}.pem"] if identity else ["ca.pem"]
    tls = grpc.ssl_channel_credentials(*(Path(credentials[name]).read_bytes() for name in names))
    return grpc.secure_channel(daemon.tcp_address, tls)


@pytest.mark.parametrize("token", [TOKEN, None, TOKEN[:-1]], ids=["right", "none", "wrong"])
def test_tokens(token_daemon, credentials, token):
    expected = ADMITTED if token == TOKEN else dict.fromkeys(ADMITTED, StatusCode.UNAUTHENTICATED)
    assert codes(over_tls(token_daemon, credentials), token) == expected
    assert codes(grpc.insecure_channel(token_daemon.address), token) == expected


def test_certificates(certificate_daemon, credentials):
    assert codes(over_tls(certificate_daemon, credentials, "me")) == ADMITTED
    for identity in (None, "stranger"):  # whose handshakes fail
        refused = codes(over_tls(certificate_daemon, credentials, identity))
        assert set(refused.values()) == {StatusCode.UNAVAILABLE}
    on_its_socket = codes(grpc.insecure_channel(certificate_daemon.address), TOKEN)
    assert set(on_its_socket.values()) == {StatusCode.UNAUTHENTICATED}
