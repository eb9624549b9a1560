"""The evrun command on a fake board: python -m tests.fake_board BOARD_FOLDER serve ...

SIGUSR1 and SIGUSR2 are somebody else who stops and starts the EV74. SIGALRM moves the clock past
the driver's timeout, so that no test has to wait for it, or to beat it.
"""

import os
import signal
import sys
import threading
import time

from evrun.cli import main
from tests.fake_board import syscalls
from tests.fake_board.board import Board

real_stat, real_clock, skipped_seconds = os.stat, time.monotonic, 0


def stat(path, **options):
    return real_stat("/dev/null" if path == "/dev/cvu" and driver.has_node else path, **options)


def operate(word):
    driver.write_state("ev74", word)
    while driver.ev74 and not driver.has_node:
        time.sleep(0.005)
    driver.board.note("operator")


def skip_time(*_):
    global skipped_seconds
    skipped_seconds += driver.board["timeout"] + 1


os.stat, time.monotonic = stat, lambda: real_clock() + skipped_seconds
signal.signal(signal.SIGALRM, skip_time)
for number, word in ((signal.SIGUSR1, b"stop"), (signal.SIGUSR2, b"start")):
    signal.signal(number, lambda *_, w=word: threading.Thread(target=operate, args=[w]).start())
with syscalls.plugged_in(Board(sys.argv[1])) as driver:
    main(sys.argv[2:])
