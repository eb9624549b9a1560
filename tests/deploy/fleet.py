"""Real daemons with TLS and a token, as boards on a network would have."""

import asyncio
import contextlib

import grpc
import trustme

import evrun
from evrun.v1.runtime_pb2 import GetStatusRequest
from tests.support.daemon import Daemon
from tests.support.waiting import eventually

TOKEN = "Zk3-boards-9Qw"
AUTHORIZATION = (("authorization", f"Bearer {TOKEN}"),)
SERVER_NAME = "evrun"


class Keys:
    """An authority, and the certificate that all boards share."""

    def __init__(self, folder, name=SERVER_NAME):
        self.folder, self.ca = folder, folder / "evrun-ca.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        issued = authority.issue_cert(name)
        issued.cert_chain_pems[0].write_to_path(folder / "board.pem")
        issued.private_key_pem.write_to_path(folder / "board.key")

    def connect(self, address, server_name=SERVER_NAME, **options):
        tls = evrun.Tls(ca=self.ca, server_name=server_name)
        return evrun.connect(address, token=TOKEN, tls=tls, **options)

    def channel(self, target, *options):
        return grpc.aio.secure_channel(
            target,
            grpc.ssl_channel_credentials(self.ca.read_bytes()),
            [
                ("grpc.ssl_target_name_override", SERVER_NAME),
                ("grpc.max_receive_message_length", -1),
                ("grpc.enable_http_proxy", 0),
                *options,
            ],
        )


class Board(Daemon):
    def __init__(self, folder, keys, *flags, address="127.0.0.1:0"):
        folder.mkdir()
        super().__init__(
            folder,
            f"--tls-cert={keys.folder}/board.pem",
            f"--tls-key={keys.folder}/board.key",
            "--log-level=debug",
            "--workers=1",
            "--drain-seconds=100",
            "--watchdog-seconds=100",
            *flags,
            env={"EVRUN_TOKEN": TOKEN},
            listen=[f"unix:{folder}/s", address],
        )

    def status(self):
        return self.stub.GetStatus(GetStatusRequest(), metadata=AUTHORIZATION)

    def jobs_finished(self):
        return self.log().count('"job finished"')

    async def start_draining(self):
        self.process.terminate()
        await eventually(lambda: self.events("draining"), "the drain to start")

    async def exit_status(self):
        await eventually(lambda: self.process.poll() is not None, "the daemon to exit")
        return self.process.returncode


@contextlib.asynccontextmanager
async def running_boards(folder, keys, addresses, *flags):
    starts = (
        asyncio.to_thread(Board, folder / str(number), keys, *flags, address=address)
        for number, address in enumerate(addresses)
    )
    boards = await asyncio.gather(*starts, return_exceptions=True)
    with contextlib.ExitStack() as started:
        for board in boards:
            if isinstance(board, Board):
                started.enter_context(board)
                started.callback(board.process.kill)
        assert all(isinstance(board, Board) for board in boards), boards
        yield boards
