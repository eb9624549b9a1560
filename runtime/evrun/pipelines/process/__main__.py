"""python -m evrun.pipelines.process ROLE, whose link is standard input. Only a daemon runs it."""

import gc
import os
import socket

from evrun.importing import own_process_imports

with own_process_imports():
    import asyncio

    from evrun.pipelines.process.orders import serve

gc.freeze()  # so that a collection need not visit the modules
asyncio.run(serve(socket.socket(fileno=0)))
os._exit(0)  # a decoder's thread may be in FFmpeg
