"""Hands the daemon's socket to a `Gate`, and then becomes the real firmware.

Usage: gated_firmware.py GATE_SOCKET FIRMWARE [ARGUMENT...]
"""

import os
import socket
import sys

_STDIN = 0


def main(gate_path, *command):
    gates_end, own_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as gate:
        gate.connect(gate_path)
        socket.send_fds(gate, [str(os.getpid()).encode()], [_STDIN, gates_end.fileno()])
    os.dup2(own_end.fileno(), _STDIN)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
