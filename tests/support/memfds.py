import contextlib
import fcntl
import os


@contextlib.contextmanager
def memfd(data, size=None, seals=fcntl.F_SEAL_SHRINK):
    with open(os.memfd_create("frame", os.MFD_ALLOW_SEALING), "r+b", buffering=0) as file:
        file.write(data)
        file.truncate(size)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
        yield file.fileno()
