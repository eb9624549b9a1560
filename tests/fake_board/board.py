"""What a fake board is like. It lives in a folder, so that every process sees the same one."""

import json
from pathlib import Path

GRAPH_ID = 77

DEFAULTS = {
    "has_cvu": True,
    "has_heap": True,
    "has_remoteproc": True,
    "denied": [],  # the ends of paths that give EACCES
    "cma_bytes": None,
    "timeout": 3600,  # the driver's module parameter
    "stock": "silent",  # what any other graph does: or "succeeds", or "fails"
    "stop_works": True,
    "workers": 2,
}


class Board:
    def __init__(self, folder):
        self.folder = Path(folder)

    @classmethod
    def create(cls, folder, **changes):
        board = cls(folder / "board")
        (board.folder / "memory").mkdir(parents=True)
        (board.folder / "setup").write_text(json.dumps(DEFAULTS))
        (board.folder / "events").touch()
        board.change(**changes)
        return board

    def __getitem__(self, name):
        return json.loads((self.folder / "setup").read_text())[name]

    def change(self, **changes):
        assert set(changes) <= set(DEFAULTS)
        draft = self.folder / "draft"
        draft.write_text(json.dumps({name: self[name] for name in DEFAULTS} | changes))
        draft.replace(self.folder / "setup")

    def note(self, event, **details):
        with (self.folder / "events").open("a") as events:
            events.write(json.dumps({"event": event, **details}) + "\n")

    def events(self, name):
        *lines, _ = (self.folder / "events").read_text().split("\n")
        return [json.loads(line) for line in lines if line.startswith(f'{{"event": "{name}"')]

    def require_no_violations(self):
        assert not self.events("violation")
