"""Who is using a daemon and how each is faring: all of `evrun top`, and the start of `status`."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from evrun.cli.common.camera_tables import camera_notes, camera_table, lines_wanted, watcher_table
from evrun.cli.common.cells import (
    HEADING,
    WARNING,
    cut,
    milliseconds,
    more_line,
    short,
    short_bytes,
)
from evrun.cli.common.terminal import plain_console, printable, size_text
from evrun.wire.status import ClientStatus, DeviceStatus, Status

_SLOW_SECONDS = 0.05
_STUCK_SECONDS = 1
_NEARLY_FULL = 0.9
_MUCH_OF_THE_LOOP = 0.25
_BAR_CELLS = 10
_LEAST_NAME_CELLS, _LEAST_PEER_CELLS = 10, 15  # to which a narrow terminal cuts them
_NAME_CELLS_BEFORE_EXTRAS = 24


def name_of(client: ClientStatus) -> str:
    return printable(client.name) or "(unnamed)"


def main_use(client: ClientStatus) -> str:
    """What most of its memory is for."""
    uses = {
        "buffers": client.buffer_bytes,
        "jobs": client.job_bytes,
        "plans": client.plan_bytes,
        "commands": client.command_bytes,
    }
    uses["reserve"] = client.claimed_bytes - sum(uses.values())
    return max(uses, key=uses.__getitem__) if client.claimed_bytes else "-"


def busiest_first(status: Status) -> list[ClientStatus]:
    def rank(client: ClientStatus) -> tuple[float, ...]:
        # Rounded as it is shown, so that rows with the same figures do not keep changing places.
        share = round(client.device_share + client.loop_share, 2)
        is_troubled = bool(client.recent_refusals) or client.waiting_seconds > _STUCK_SECONDS
        return share, is_troubled, client.jobs_per_second, client.claimed_bytes

    return sorted(status.clients, key=rank, reverse=True)


def print_overview(address: str, status: Status) -> None:
    """Every row. Nothing is cut for a pipe or a file, unless COLUMNS is set."""
    console = plain_console()
    width = console.width if console.is_terminal or "COLUMNS" in os.environ else sys.maxsize
    console.print(*overview(address, status, width), sep="\n", soft_wrap=True)


def overview(address: str, status: Status, width: int, height: int | None = None) -> list[Text]:
    """Its lines. Without a `height`, it has every row, and leaves its notes unwrapped."""
    lines = [Text(printable(f"evrun {status.version} at {address}"), "bold")]
    lines += [*map(_device_line, status.devices), _memory_line(status)]
    lines += [*([_models_line(status)] if status.models else ()), _loop_line(status), Text()]
    clients = busiest_first(status)
    notes = camera_notes(status) + (_notes(status, clients) if clients else [])
    if height is None:
        height = sys.maxsize
    else:
        console = plain_console()
        notes = [line for note in notes[:height] for line in note.wrap(console, width)]
    headings = 2 if clients else 1
    room = height - len(lines) - headings
    wanted = lines_wanted(status.cameras), lines_wanted(status.watchers)
    _, for_cameras, for_watchers = _fair_shares(room, len(clients) + len(notes) + 1, *wanted)
    tables = camera_table(status, width, for_cameras) + watcher_table(status, width, for_watchers)
    room -= len(tables)
    notes = notes[: max(0, room // 3, room - len(clients) - 1)]
    room -= len(notes) + bool(notes)
    shown = clients if len(clients) <= room else _most_telling(clients, max(0, room - 1))
    lines += _table(shown, width) if clients else [Text("No clients")]
    if len(shown) < len(clients):
        lines.append(more_line(len(clients) - len(shown)))
    return [*lines, *tables, Text(), *notes] if notes else lines + tables


def _fair_shares(room: int, *wants: int) -> list[int]:
    """Equal shares, with what one has no use for going to the others."""
    shares = [0] * len(wants)
    for done, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        shares[index] = min(wants[index], room // (len(wants) - done))
        room -= shares[index]
    return shares


def _most_telling(clients: Sequence[ClientStatus], count: int) -> list[ClientStatus]:
    """The busiest, with a few rows kept for the slowest and the largest, who may not be busy."""
    slow = sorted((c for c in clients if _wait(c) > _SLOW_SECONDS), key=_wait, reverse=True)
    large = sorted(clients, key=lambda client: client.claimed_bytes, reverse=True)
    chosen = dict.fromkeys(c.id for c in (*slow[: count // 3], *large[: count // 4], *clients))
    ids = set(list(chosen)[:count])
    return [client for client in clients if client.id in ids]


def _wait(client: ClientStatus) -> float:
    return max(client.queue_p99_seconds, client.waiting_seconds)


def _gauge(label: str, part: float, rest: str) -> Text:
    bar = "#" * round(min(1, part) * _BAR_CELLS)
    style = WARNING if part >= _NEARLY_FULL else ""
    level = f"[{bar:<{_BAR_CELLS}}] {part:4.0%}"
    return Text.assemble((f"{label:<7}", HEADING), (level, style), f"  {rest}")


def _device_line(device: DeviceStatus) -> Text:
    facts = f"{device.queued_jobs} queued, {device.device_seconds:.3f} s of device time"
    restarts = f", {_counted(device.restarts, 'restart')}" if device.restarts else ""
    return _gauge(device.target, device.load, facts + restarts)


def _memory_line(status: Status) -> Text:
    used, limits = status.claimed_bytes, status.limits
    facts = f"{size_text(used)} of {size_text(limits.memory_bytes)}"
    sessions = f"{len(status.sessions)} of {limits.sessions} sessions"
    return _gauge("Memory", used / limits.memory_bytes, f"{facts}, {sessions}")


def _models_line(status: Status) -> Text:
    largest_first = sorted(status.models, key=lambda model: model.memory_bytes, reverse=True)
    used = sum(model.memory_bytes for model in largest_first)
    limit = status.limits.model_memory_bytes
    names = printable(", ".join(model.name for model in largest_first))
    return _gauge("Models", used / limit, f"{size_text(used)} of {size_text(limit)}: {names}")


def _loop_line(status: Status) -> Text:
    line = _gauge("Loop", status.loop_load, "")
    style = WARNING if status.loop_lag_seconds > _SLOW_SECONDS else ""
    line.append(f"lag of up to {status.loop_lag_seconds * 1e3:.1f} ms", style)
    return line.append(f" in the last {status.window_seconds:.0f} s")


def _notes(status: Status, clients: Sequence[ClientStatus]) -> list[Text]:
    """What the figures cannot say, with what is happening now first."""

    def note(client: ClientStatus, text: str, is_recent: bool = True) -> Text:
        who = printable(f"{client.id} ") + cut(name_of(client), _NAME_CELLS_BEFORE_EXTRAS).rstrip()
        return Text.assemble((who, WARNING if is_recent else ""), printable(text))

    def refusal(client: ClientStatus) -> Text:
        return note(client, f" refused: {client.last_refusal}", bool(client.recent_refusals))

    notes = [refusal(client) for client in clients if client.recent_refusals]
    for client in sorted(clients, key=_wait, reverse=True):
        if client.waiting_seconds > _STUCK_SECONDS:
            jobs, seconds = _counted(client.jobs_in_flight, "job"), client.waiting_seconds
            notes.append(note(client, f" has {jobs} in flight, the oldest for {seconds:.1f} s"))
    for client in clients:
        if client.loop_share >= _MUCH_OF_THE_LOOP:
            notes.append(note(client, f" keeps the event loop {client.loop_share:.0%} busy"))
    gone = sum(d.load for d in status.devices) - sum(c.device_share for c in clients)
    if gone >= 0.05:
        notes.append(Text(f"Clients that have left used {gone:.0%} of a device"))
    return notes + [refusal(c) for c in clients if c.refusals and not c.recent_refusals]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _percent(share: float) -> str:
    return f"{share * 100:.0f}" if share else "-"


class _Column(NamedTuple):
    group: str  # above the heading, and shared with the columns beside it
    heading: str
    cell: Callable[[ClientStatus], str]
    warns: Callable[[ClientStatus], object] = lambda _: False
    extra: int = 0  # if not zero, its place among those that are added while there is room


_FIGURES = (
    _Column("Per second", "Jobs", lambda c: short(c.jobs_per_second)),
    _Column("Per second", "Bytes", lambda c: short_bytes(c.bytes_per_second)),
    _Column(
        "Queue ms",
        "p50",
        lambda c: milliseconds(c.queue_p50_seconds),
        lambda c: c.queue_p50_seconds > _SLOW_SECONDS,
    ),
    _Column(
        "Queue ms",
        "p99",
        lambda c: milliseconds(c.queue_p99_seconds),
        lambda c: c.queue_p99_seconds > _SLOW_SECONDS,
    ),
    _Column("Kernel ms", "p50", lambda c: milliseconds(c.kernel_p50_seconds)),
    _Column("Kernel ms", "p99", lambda c: milliseconds(c.kernel_p99_seconds)),
    _Column("Dev", "%", lambda c: _percent(c.device_share)),
    _Column("Loop", "%", lambda c: _percent(c.loop_share), extra=3),
    _Column("Device", "time s", lambda c: f"{c.device_seconds:.3f}", extra=1),
    _Column("Jobs in", "flight", lambda c: short(c.jobs_in_flight), extra=2),
    _Column("", "Mem", lambda c: short_bytes(c.claimed_bytes)),
    _Column("", "Mostly", main_use, extra=4),
    _Column("", "Refused", lambda c: short(c.refusals), lambda c: c.recent_refusals),
    _Column("", "Id", lambda c: printable(c.id), extra=5),
)


def _table(clients: Sequence[ClientStatus], width: int) -> list[Text]:
    marks = [" (bg)" if client.priority == "background" else "" for client in clients]
    names, peers = [*map(name_of, clients)], [printable(client.peer) for client in clients]
    cells = {column: [*map(column.cell, clients)] for column in _FIGURES}
    widths = {
        column: 1
        + max(4, len(column.heading), len(column.group) * bool(column.extra), *map(len, c))
        for column, c in cells.items()
    }
    longest_name = max(map(cell_len, ["Client", *map(str.__add__, names, marks)]))
    longest_peer = max(map(cell_len, ["Peer", *peers]))

    room = width - 1 - sum(widths[column] for column in _FIGURES if not column.extra)
    wanted, extras = min(longest_name, _NAME_CELLS_BEFORE_EXTRAS) + longest_peer, 0
    for column in sorted((c for c in _FIGURES if c.extra), key=lambda c: c.extra):
        if room - widths[column] < wanted:
            break
        room, extras = room - widths[column], column.extra
    peer_width = min(longest_peer, max(_LEAST_PEER_CELLS, room - longest_name))
    name_width = min(longest_name, max(_LEAST_NAME_CELLS, room - peer_width))
    columns = [column for column in _FIGURES if column.extra <= extras]

    groups = ""
    for group, members in itertools.groupby(columns, lambda column: column.group):
        groups += group.rjust(sum(widths[column] for column in members))
    headings = "".join(column.heading.rjust(widths[column]) for column in columns)
    lines = [
        Text((" " * (name_width + 1 + peer_width) + groups).rstrip(), HEADING),
        Text(f"{'Client':<{name_width}} {'Peer':<{peer_width}}{headings}", HEADING),
    ]
    for row, client in enumerate(clients):
        mark = marks[row]
        name = cut(names[row], name_width - len(mark)).rstrip() + mark
        peer = peers[row] if len(peers[row]) <= peer_width else peers[row].rsplit(":", 1)[0]
        line = Text(f"{set_cell_size(name, name_width)} {cut(peer, peer_width)}")
        for column in columns:
            style = WARNING if column.warns(client) else ""
            line.append(cells[column][row].rjust(widths[column]), style)
        lines.append(line)
    return lines
