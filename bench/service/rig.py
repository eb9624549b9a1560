"""What each service row is given."""

from dataclasses import dataclass

import evrun
from bench.measure import Row, Work, awaited_medians
from bench.servers import Server


@dataclass(frozen=True)
class Rig:
    client: evrun.Client
    daemon: Server
    plain: Server
    seconds: float

    async def row(
        self,
        ours: Work,
        peers: dict[str, Work],
        required: float | None,
        goal: float,
        at_most: bool = False,
        jobs: int = 1,
    ) -> Row:
        """`jobs` is how many each call of a side does."""
        times = await awaited_medians({"ours": ours, **peers}, self.seconds, is_long=jobs > 1)
        each = {name: seconds / jobs for name, seconds in times.items()}
        return Row.against_fastest(each, required, goal, at_most)
