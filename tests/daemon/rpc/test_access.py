"""Tokens and certificates, against real daemons."""

import json
import time
from pathlib import Path

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import evrun
from evrun import ops
from evrun.v1 import runtime_pb2, runtime_pb2_grpc
from tests.support.credentials import TOKEN
from tests.support.histograms import flat, level_counted
from tests.support.scraping import metrics_text


async def assert_served(address, **access):
    async with evrun.connect(address, **access) as client:
        assert level_counted((await client.run(ops.Histogram(), flat(7)))[0]) == 7
        assert client.shared_memory
        assert (await client.status()).sessions


async def assert_refused(error, said, address, **access):
    with pytest.raises(error, match=said) as refusal:
        await evrun.connect(address, **access)
    assert TOKEN[:-1] not in str(refusal.value)


def status_with(daemon, authorization):
    with grpc.insecure_channel(daemon.address) as channel:
        return runtime_pb2_grpc.RuntimeServiceStub(channel).GetStatus(
            runtime_pb2.GetStatusRequest(), metadata=[("authorization", authorization)]
        )


@pytest.fixture(params=["tls", "unix"])
def way_in(request, token_daemon, credentials):
    if request.param == "unix":
        return {"address": token_daemon.address}
    return {"address": token_daemon.tcp_address, "tls": credentials["ca.pem"]}


async def test_the_token_is_served(way_in):
    await assert_served(**way_in, token=TOKEN)


async def test_other_tokens_are_refused(way_in):
    await assert_refused(evrun.Unauthenticated, "needs a bearer token", **way_in)
    for token in (TOKEN[:-1], TOKEN + "0", TOKEN.upper()):
        await assert_refused(evrun.Unauthenticated, "not this daemon's", **way_in, token=token)


@pytest.mark.parametrize("token", ["", f"Bearer {TOKEN}", f"{TOKEN}\nx", f"{TOKEN}é", b"bytes"])
async def test_the_sdk_refuses_a_malformed_token(token_daemon, token):
    await assert_refused(evrun.InvalidRequest, "^token: ", token_daemon.address, token=token)


@pytest.mark.parametrize("header", ["", "Bearer", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN} x"])
def test_the_daemon_refuses_a_malformed_header(token_daemon, header):
    with pytest.raises(grpc.RpcError) as refusal:
        status_with(token_daemon, header)
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert TOKEN not in refusal.value.details()


def test_the_scheme_has_any_case(token_daemon):
    assert status_with(token_daemon, f"bearer  {TOKEN}").devices


async def test_client_certificates(certificate_daemon, credentials):
    address = certificate_daemon.tcp_address
    await assert_served(address, tls=credentials.identity("me"))
    for tls in (credentials["ca.pem"], credentials.identity("stranger")):
        await assert_refused(evrun.Unauthenticated, "client certificate", address, tls=tls)
    await assert_refused(
        evrun.Unauthenticated, "only client certificates", certificate_daemon.address, token=TOKEN
    )


async def test_an_intermediate_authority_admits_only_its_own(start_daemon, credentials, tmp_path):
    root = trustme.CA()
    ours, sibling = root.create_child_ca(), root.create_child_ca()
    ours.cert_pem.write_to_path(tmp_path / "ours.pem")
    daemon = start_daemon(*credentials.flags("tls"), f"--tls-client-ca={tmp_path / 'ours.pem'}")

    def issued_by(authority):
        path = tmp_path / "me.pem"
        authority.issue_cert("me.test").private_key_and_cert_chain_pem.write_to_path(path)
        return evrun.Tls(ca=credentials["ca.pem"], cert=path, key=path)

    await assert_served(daemon.tcp_address, tls=issued_by(ours))
    for other in (root, sibling):
        await assert_refused(
            evrun.Unauthenticated, "client certificate", daemon.tcp_address, tls=issued_by(other)
        )


async def test_certificates_with_a_token(start_daemon, credentials):
    daemon = start_daemon(*credentials.flags("tls", "clients"), env={"EVRUN_TOKEN": TOKEN})
    await assert_served(daemon.tcp_address, tls=credentials.identity("me"))
    await assert_served(daemon.address, token=TOKEN)
    await assert_refused(evrun.Unauthenticated, "bearer token", daemon.address)
    tls = credentials["ca.pem"]
    await assert_refused(
        evrun.Unauthenticated, "client certificate", daemon.tcp_address, tls=tls, token=TOKEN
    )


async def test_each_tls_mismatch_is_named(token_daemon, credentials):
    tcp, ca = token_daemon.tcp_address, credentials["ca.pem"]
    for address, tls, said in [
        (tcp, credentials["other-ca.pem"], "certificate is not trusted"),
        (tcp, True, "certificate is not trusted"),
        (tcp, evrun.Tls(ca=ca, server_name="other.test"), "for another host name"),
        (tcp, None, "needs TLS"),
        (token_daemon.address, ca, "does not use TLS"),
    ]:
        await assert_refused(evrun.Unavailable, said, address, tls=tls, token=TOKEN)
    await assert_served(tcp, tls=evrun.Tls(ca=ca, server_name="board.test"), token=TOKEN)
    assert all(map(json.loads, token_daemon.log().splitlines()))


def test_only_health_needs_no_credentials(daemon, token_daemon, certificate_daemon, credentials):
    with grpc.insecure_channel(daemon.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        services = map(DescriptorPool(database).FindServiceByName, database.get_services())
        methods = [f"/{s.full_name}/{method.name}" for s in services for method in s.methods]
    guarded = [method for method in methods if not method.startswith("/grpc.health.")]
    assert {"Execute", "ServerReflectionInfo"} < {method.split("/")[2] for method in guarded}

    tls = grpc.ssl_channel_credentials(Path(credentials["ca.pem"]).read_bytes())
    for channel in (
        grpc.secure_channel(token_daemon.tcp_address, tls),
        grpc.insecure_channel(token_daemon.address),
        grpc.insecure_channel(certificate_daemon.address),
    ):
        with channel:
            for method in guarded:
                with pytest.raises(grpc.RpcError) as refusal:
                    next(channel.unary_stream(method)(b""))
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, method
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING


async def test_refusals_are_logged_without_the_token(token_daemon):
    before, started = len(token_daemon.events("access refused")), time.monotonic()
    await assert_served(token_daemon.address, token=TOKEN)
    for _ in range(5):
        await assert_refused(evrun.Unauthenticated, "token", token_daemon.address, token=TOKEN * 2)
    levels = [event["level"] for event in token_daemon.events("access refused")]
    assert (levels[0], len(levels)) == ("warning", before + 5)
    assert levels[before:].count("warning") <= 1 + (time.monotonic() - started) // 10
    assert token_daemon.events("job finished")
    assert TOKEN[:-1] not in token_daemon.log() + metrics_text(token_daemon)
