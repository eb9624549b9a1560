"""Chooses what serves the ev74 target. Nothing ever falls back."""

import os

from evrun.daemon.devices.cvu.abi import CVU_PATH, RESERVED_GRAPH_IDS
from evrun.daemon.settings import Settings
from evrun.errors import InvalidRequest, Unavailable


def uses_cvu(settings: Settings) -> bool:
    has_cvu = os.path.exists(CVU_PATH)
    if settings.ev74 is None and has_cvu:
        raise InvalidRequest(
            "--ev74",
            f"is needed, because {CVU_PATH} exists: cvu runs jobs on the EV74, and soft emulates "
            "it on the CPU (or set EVRUN_EV74)",
        )
    if settings.ev74 != "cvu":
        # A file may hold these while a flag says soft, but they never choose by themselves.
        if settings.ev74 is None and (
            settings.cvu_graph_id is not None or settings.cvu_allow_reset
        ):
            raise InvalidRequest("--ev74", "must be given with the --cvu-* settings, got none")
        return False
    if (graph_id := settings.cvu_graph_id) is None:
        raise InvalidRequest(
            "--cvu-graph-id",
            "is needed with --ev74 cvu: the id under which the platform's firmware links evrun's "
            "entry. There is no default, because a wrong one can wedge the EV74",
        )
    if graph_id in RESERVED_GRAPH_IDS:
        raise InvalidRequest(
            "--cvu-graph-id",
            "must not be one of stock firmware's (2-4, 6-8, 20, 200, 202, 221-227, 235-238); "
            f"got {graph_id}",
        )
    if not has_cvu:
        raise Unavailable(
            f"{CVU_PATH} does not exist: it is there only on a board whose EV74 firmware is "
            "running; start that, or pass --ev74 soft to emulate it on the CPU"
        )
    return True
