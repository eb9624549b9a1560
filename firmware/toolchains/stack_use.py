"""Bounds the stack that evfw_run needs, from GCC's -fcallgraph-info=su and -fdump-ipa-cgraph.

The port's hooks, memcpy, memset and libgcc's helpers are not counted. Any other call through a
pointer is taken to reach every function in the caller's folder, or below it, whose address is taken
and which is not already running.
"""

import argparse
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

_FRAME = re.compile(
    r'node: \{ title: "(.*?)" label: "(.*?)\\n(.*?):\d+:\d+\\n(\d+) bytes \((.*?)\)'
)
_CALL = re.compile(r'edge: \{ sourcename: "(.*?)" targetname: "(.*?)"(?: label: "(.*?):(\d+):)?')
_ADDRESS_TAKEN = re.compile(r"^(\w+)/\d+ .*\n(?:  .*\n)*?  Address is taken", re.M)

# These call one another in one order or the other, so none of them ever runs twice at once.
_BOUNDED_CYCLE = {("resampler.c", name) for name in ("line", "make_batch", "blend_down")}


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    file: Path
    frame_bytes: int


Chain = tuple[Function, ...]


def _bytes(chain: Chain) -> int:
    return sum(function.frame_bytes for function in chain)


def _calls_translate(file: str, line: str) -> bool:
    return "port->translate(" in Path(file).read_text().splitlines()[int(line) - 1]


class CallGraph:
    def __init__(self, build: Path) -> None:
        graphs = "".join(path.read_text() for path in build.rglob("*.ci"))
        symbols = "".join(path.read_text() for path in build.rglob("*.cgraph"))
        pointed_at = set(_ADDRESS_TAKEN.findall(symbols))
        self.functions: dict[str, Function] = {}
        for title, name, file, size, kind in _FRAME.findall(graphs):
            if kind == "dynamic":
                sys.exit(f"{file}: the frame of {name} has no fixed size")
            self.functions[title] = Function(name.partition(".")[0], Path(file), int(size))
        if "evfw_run" not in self.functions or not pointed_at:
            sys.exit(f"{build} has no call graph; build it with firmware/toolchains/arc.cmake")

        self._direct: defaultdict[Function, set[Function]] = defaultdict(set)
        self._indirect: defaultdict[Function, set[Function]] = defaultdict(set)
        for source, target, file, line in _CALL.findall(graphs):
            caller = self.functions[source]
            if target in self.functions:
                self._direct[caller].add(self.functions[target])
            elif target == "__indirect_call" and not _calls_translate(file, line):
                self._indirect[caller] = {
                    function
                    for function in self.functions.values()
                    if function.name in pointed_at and caller.file.parent in function.file.parents
                }

    def deepest(self, chain: Chain) -> Chain:
        caller = chain[-1]
        for callee in self._direct[caller].intersection(chain):
            cycle = chain[chain.index(callee) :]
            is_direct = all(b in self._direct[a] for a, b in pairwise(cycle))
            if is_direct and {(f.file.name, f.name) for f in cycle} - _BOUNDED_CYCLE:
                sys.exit(f"{callee.file}: {callee.name} is recursive, so its stack has no bound")
        callees = (self._direct[caller] | self._indirect[caller]).difference(chain)
        return max((self.deepest((*chain, f)) for f in callees), key=_bytes, default=chain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds the objects")
    parser.add_argument("limit", type=int, help="in bytes")
    arguments = parser.parse_args()
    graph = CallGraph(arguments.build)
    chain = graph.deepest((graph.functions["evfw_run"],))
    print(f"at most {_bytes(chain)} bytes of stack, of {arguments.limit} allowed")
    if _bytes(chain) > arguments.limit:
        frames = ", ".join(f"{function.name} {function.frame_bytes}" for function in chain)
        sys.exit(f"That is more than docs/contributing/porting.md promises. The frames: {frames}")


if __name__ == "__main__":
    main()
