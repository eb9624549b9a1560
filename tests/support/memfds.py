import contextlib
import fcntl

from evrun.memfd import F_ADD_SEALS, F_SEAL_SHRINK, create


@contextlib.contextmanager
def memfd(data, size=None, seals=F_SEAL_SHRINK):
    with open(create("frame"), "r+b", buffering=0) as file:
        file.write(data)
        file.truncate(size)
        fcntl.fcntl(file, F_ADD_SEALS, seals)
        yield file.fileno()
