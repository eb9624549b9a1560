"""One TLS client's failure is never taken for another's."""

import contextlib
import select
import socket
import ssl

import pytest

from evrun.daemon.rpc.link import Link

PATIENCE_SECONDS = 45


def wait_for(event, fd):
    poller = select.poll()
    poller.register(fd, event)
    assert poller.poll(PATIENCE_SECONDS * 1000)


class Pair:
    """A link and its client. The client's TLS is in memory, so only the link's can fail."""

    def __init__(self, listener, ours, theirs):
        self.client = socket.create_connection(listener.getsockname(), PATIENCE_SECONDS)
        self.link = Link(listener.accept()[0], ours)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = theirs.wrap_bio(self._incoming, self._outgoing, server_hostname="board.test")

    def shake_hands(self):
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                return
            if self._outgoing.pending:
                self.client.sendall(self._outgoing.read())
                wait_for(select.POLLIN, self.link.fd)
                self.link.receive(1)
            self._incoming.write(self.client.recv(1 << 16))

    def assert_heard(self):
        self._tls.write(b"!")
        self.client.sendall(self._outgoing.read())
        while not (data := self.link.receive(1)[0]):
            wait_for(select.POLLIN, self.link.fd)
        assert data == b"!"

    def close(self):
        self.client.close()
        self.link.close()


@pytest.fixture
def new_pair(credentials):
    ours = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ours.load_cert_chain(credentials["board.pem"], credentials["board.key"])
    theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    theirs.load_verify_locations(credentials["ca.pem"])
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as pairs:

        def new_pair():
            pair = pairs.enter_context(contextlib.closing(Pair(listener, ours, theirs)))
            pair.shake_hands()
            pair.assert_heard()
            return pair

        yield new_pair


def receive(link):
    link.receive(1)  # it finds the end, and OpenSSL answers that with an alert


def send(link):
    link.unsent += b"!"
    link.flush()


@pytest.fixture(params=[receive, send])
def survivor(request, new_pair):
    """A sound connection, just after another met a broken pipe."""
    sound, lost = new_pair(), new_pair()
    lost.link.stop_sending()
    lost.client.shutdown(socket.SHUT_WR)
    wait_for(select.POLLRDHUP, lost.link.fd)
    with pytest.raises((ConnectionError, ssl.SSLError)):
        request.param(lost.link)
    lost.close()
    return sound


def test_a_silent_client_outlives_another(survivor):
    assert survivor.link.receive(1) == (b"", False)
    survivor.assert_heard()


def test_a_client_with_a_full_socket_outlives_another(survivor):
    while not survivor.link.flush():
        survivor.link.unsent += bytes(1 << 20)
    survivor.assert_heard()
