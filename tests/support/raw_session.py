"""The session stream without the SDK, for commands that the SDK would never send."""

import itertools
import queue
import socket

from evrun.v1 import session_pb2 as pb


def knock(path, token):
    side = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    side.connect(path)
    side.send(token)
    return side


class RawSession:
    def __init__(self, stub):
        self._requests = queue.SimpleQueue()
        self.call = stub.Session(iter(self._requests.get, None))
        self.welcome = next(self.call).welcome
        self._replies = (reply for response in self.call for reply in response.replies)
        self._ids = itertools.count(1)
        self.side = None

    def attach(self):
        self.side = knock(self.welcome.side_socket.path, self.welcome.side_socket.token)
        assert self.side.recv(1)

    def send(self, **fields):
        fields.setdefault("payload_size", len(fields.get("payload", b"")))
        command = pb.Command(id=next(self._ids), **fields)
        self._requests.put(pb.SessionRequest(commands=[command]))
        return command.id

    def reply(self):
        return next(self._replies, None)

    def ask(self, **fields):
        command_id = self.send(**fields)
        reply = self.reply()
        assert reply.id == command_id
        return reply

    def allocate(self, size):
        return self.ask(allocate={"size": size}).allocated.handle

    def finish_sending(self):
        self._requests.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.side:
            self.side.close()
        self.call.cancel()
        self.finish_sending()
