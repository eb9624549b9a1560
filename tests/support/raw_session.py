"""The session stream without the SDK, for commands that the SDK would never send."""

import itertools
import queue
import socket

from evrun.v1 import session_pb2 as pb
from evrun.wire.channel import ASK_FOR_CHANNEL, FRAME_LENGTH


def framed(command):
    return FRAME_LENGTH.pack(command.ByteSize()) + command.SerializeToString()


def knock(path, token):
    side = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    side.connect(path)
    side.send(token)
    return side


class RawSession:
    def __init__(self, stub, transport="grpc"):
        self._requests = queue.SimpleQueue()
        self.call = stub.Session(iter(self._requests.get, None))
        self.welcome = next(self.call).welcome
        self._replies = (reply for response in self.call for reply in response.replies)
        self._ids = itertools.count(1)
        self.side = self.channel = None
        if transport == "channel":
            self._switch_to_channel()

    def attach(self):
        self.side = knock(self.welcome.side_socket.path, self.welcome.side_socket.token)
        assert self.side.recv(1)

    def _switch_to_channel(self):
        offer = self.welcome.side_socket
        self.side = knock(offer.path, offer.token + ASK_FOR_CHANNEL)
        self.channel = socket.socket(fileno=socket.recv_fds(self.side, 1, 1)[1][0])
        self._replies = self._channel_replies()

    def _channel_replies(self):
        while head := self.channel.recv(FRAME_LENGTH.size, socket.MSG_WAITALL):
            (size,) = FRAME_LENGTH.unpack(head)
            yield pb.Reply.FromString(self.channel.recv(size, socket.MSG_WAITALL))
        assert not list(self.call)  # or it raises the reason

    def send(self, **fields):
        fields.setdefault("payload_size", len(fields.get("payload", b"")))
        command = pb.Command(id=next(self._ids), **fields)
        if self.channel:
            self.channel.sendall(framed(command))
        else:
            self.send_on_stream(command)
        return command.id

    def send_on_stream(self, command):
        self._requests.put(pb.SessionRequest(commands=[command]))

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
        if self.channel:
            self.channel.shutdown(socket.SHUT_WR)
        else:
            self.finish_stream()

    def finish_stream(self):
        self._requests.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connection in filter(None, (self.side, self.channel)):
            connection.close()
        self.call.cancel()
        self.finish_stream()
