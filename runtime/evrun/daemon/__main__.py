"""A private daemon: python -m evrun.daemon OWNER_FD. Only `evrun.local()` runs it."""

import os
import sys

from evrun.importing import own_process_imports, without_rich

with own_process_imports(), without_rich():
    from evrun.daemon import polling
    from evrun.daemon.server import serve_owner

polling.run(serve_owner(int(sys.argv[1])))
os._exit(0)  # all is tidy, and the owner need not wait for Python to take its modules apart
