"""A board that is set up wrongly ends in one message with the way out, never in a fallback."""

import json

import pytest

from evrun.cli import main
from tests.fake_board.board import GRAPH_ID, Board
from tests.support import forks
from tests.support.devices import BoardDaemon, command_on

CVU = f"--ev74 cvu --cvu-graph-id {GRAPH_ID}"
STOCK = "--ev74 cvu --cvu-graph-id 0"


@pytest.mark.parametrize(
    ("setup", "flags", "said"),
    [
        ({}, "", "--ev74: is needed, because /dev/cvu exists"),
        ({"has_cvu": False}, "--cvu-graph-id 9", "--ev74: must be given with the --cvu-*"),
        ({}, "--ev74 cvu", "--cvu-graph-id: is needed with --ev74 cvu"),
        ({}, "--ev74 cvu --cvu-graph-id 227", "must not be one of stock firmware's"),
        ({}, "--ev74 cvu --cvu-graph-id 258", "in 0..255; got '258'"),  # its low bits are reserved
        ({"has_cvu": False}, CVU, "/dev/cvu does not exist: it is there only on a board"),
        ({"denied": ["/dev/cvu"]}, CVU, "may not open /dev/cvu: install the udev rule"),
        ({"has_heap": False}, CVU, "linux,cma does not exist: the kernel needs"),
        ({"denied": ["linux,cma"]}, CVU, "may not open /dev/dma_heap/linux,cma: install"),
        ({"cma_bytes": 0}, CVU, "the CMA heap is exhausted; stop another of its users"),
        ({"has_remoteproc": False}, f"{CVU} --cvu-allow-reset", "is named ev74; leave the flag"),
        ({"denied": ["state"]}, f"{CVU} --cvu-allow-reset", "remoteproc1/state cannot be written"),
        ({}, f"{STOCK} --cvu-timeout-seconds 0.1", "did not answer at graph 0 within 0.1 s"),
        ({"stock": "succeeds"}, STOCK, "graph 0 did not run evrun's entry (firmware status 0x0)"),
        ({"stock": "fails"}, STOCK, "must link evrun's entry under --cvu-graph-id"),
    ],
)
def test_refusals(tmp_path, setup, flags, said):
    board = Board.create(tmp_path, **setup)
    command = [*command_on(board), "serve", "--listen", "127.0.0.1:0", *flags.split()]
    ended = forks.run(command)
    (line,) = ended.stderr.splitlines()
    assert (ended.returncode, said in line) == (69 if flags.startswith(STOCK) else 1, True), line
    assert {job["opcode"] for job in board.events("job")} <= {0}, "only the capability query"
    assert not board.events("remoteproc")


def test_a_board_may_still_emulate(tmp_path_factory):
    with BoardDaemon(tmp_path_factory.mktemp("board"), "--ev74", "soft") as daemon:
        assert (daemon.status().devices[0].name, daemon.board.events("job")) == ("soft", [])


def test_qualification_passes_and_does_not_say_emulated(tmp_path_factory, capsys):
    with BoardDaemon(tmp_path_factory.mktemp("board")) as daemon:
        main(["qualify", "--connect", daemon.address, "--filter", "histogram/reuse", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["verdict"], report["emulated"]) == ("passed", False)
    assert report["devices"][0]["name"] == "cvu"
