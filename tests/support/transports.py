"""Chooses what carries the commands of a session that shares memory."""

from evrun.client import connecting
from evrun.client.connection.channel import ChannelTransport
from evrun.client.connection.grpc_credentials import Credentials
from evrun.wire.identity import Identity, program_name


def connect_without_channel(address):
    """Like `evrun.connect`, but each of its sessions shares memory and keeps to gRPC."""
    credentials = Credentials(Identity(program_name()))
    return connecting.Connecting(
        lambda: connecting._open(address, credentials, True, own=None, use_channel=False)
    )


def uses_channel(client):
    return isinstance(client._reconnector.latest.transport, ChannelTransport)
