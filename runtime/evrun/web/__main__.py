"""python -m evrun.web, whose link is standard input. Only a daemon runs it."""

import os
import socket

from evrun.importing import own_process_imports
from evrun.wire.grpc_options import quieten_grpc

quieten_grpc()
with own_process_imports():
    import asyncio

    from evrun.web.server import serve

link = socket.socket(fileno=0)  # it stays open to the end, as its closing tells the daemon
asyncio.run(serve(link.dup()))
os._exit(0)
