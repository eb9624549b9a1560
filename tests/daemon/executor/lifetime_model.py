"""What the lifetime rules say must happen. It shares no code with the daemon.

Unfinished work is one list, in submission order, and validity is kept for each byte.
"""

import itertools
import mmap
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

FAULTS_ALLOWED = 3


@dataclass(eq=False)
class Session:
    name: str
    shared_memory: bool
    is_open: bool = True
    faults: int = 0

    def __repr__(self):
        return self.name


class Buffer:
    def __init__(self, name, session, size, line):
        self.name, self.session, self.size = name, session, size
        self.line = line  # in a dma-buf, spans on one cache line wait for each other
        self.bytes = np.zeros(size, np.uint8)
        self.causes = [None] * size  # for an invalid byte, a pattern that its error must match
        self.is_freed = False

    def __repr__(self):
        return f"{self.session}.{self.name}"


class Span(NamedTuple):
    buffer: Buffer
    start: int
    end: int

    @property
    def size(self):
        return self.end - self.start

    @property
    def bytes(self):
        return self.buffer.bytes[self.start : self.end]

    @property
    def causes(self):
        return self.buffer.causes[self.start : self.end]

    @property
    def whole_lines(self):
        line = self.buffer.line
        return Span(self.buffer, self.start // line * line, -(-self.end // line) * line)

    def set_cause(self, cause):
        self.buffer.causes[self.start : self.end] = [cause] * self.size

    def touches(self, others):
        return any(
            other.buffer is self.buffer and other.start < self.end and self.start < other.end
            for other in others
        )

    def without(self, others):
        kept = np.ones(self.buffer.size, bool)
        for other in others:
            if other.buffer is self.buffer:
                kept[other.start : other.end] = False
        return [run for run, is_kept in self.runs(kept[self.start : self.end].tolist()) if is_kept]

    def runs(self, keys):
        """Cuts the span wherever its bytes' keys change."""
        end = self.start
        for key, run in itertools.groupby(keys):
            start, end = end, end + len(list(run))
            yield Span(self.buffer, start, end), key

    def __repr__(self):
        return f"{self.buffer}[{self.start}:{self.end}]"


class Success(NamedTuple):
    bytes: np.ndarray | None = None


class Failure(NamedTuple):
    error: str  # the exception's name
    pattern: str


CANCELLED = Failure("Cancelled", "cancelled before it ran")
BAD_TIMEOUT = Failure("InvalidRequest", "timeout: must be zero or more")
CLOSED = Failure("Unavailable", "client is closed")
KILLED = Failure("DeviceFault", "firmware (died|hung)")
# Whether such a job names the expulsion or an input that it spoiled is left open.
EXPELLED = Failure("DeviceFault", ".")


@dataclass(eq=False)
class Work:
    """A job without a source reads `data`, and one without a target returns its counts.

    A graph is a job of several steps. The first gives the counts; the rest count the image again,
    into intermediates.
    """

    kind: str  # job, write, read, map; or spoil, which is what a refusal leaves in the order
    session: Session
    source: Span | None = None
    target: Span | None = None
    data: np.ndarray | None = field(default=None, repr=False)
    steps: int = 1
    steps_done: int = field(default=0, repr=False)
    spoils: list[Span] = field(default_factory=list, repr=False)
    fails_with: Failure | None = field(default=None, repr=False)
    outcome: Success | Failure | None = field(default=None, repr=False)

    @property
    def reads(self):
        return [self.source] if self.source else []

    @property
    def writes(self):
        return [self.target] if self.target else self.spoils

    @property
    def spans(self):
        return self.reads + self.writes

    @property
    def pixels(self):
        return self.source.size if self.source else len(self.data)

    @property
    def has_host_port(self):
        return self.kind == "job" and len(self.spans) < 2

    def hazard_from(self, earlier):
        for name, own, others in (
            ("read after write", self.reads, earlier.writes),
            ("write after write", self.writes, earlier.writes),
            ("write after read", self.writes, earlier.reads),
        ):
            if any(span.whole_lines.touches(others) for span in own):
                return name
        return None


def outcome_of_reading(span):
    if causes := set(span.causes) - {None}:
        return Failure("DeviceFault", "|".join(sorted(causes)))
    return Success(span.bytes.copy())


class Model:
    def __init__(self, line):
        self.line = line
        self.sessions = []  # the open ones
        self.buffers = []  # every one that there has been
        self.pending = []
        self.maps = []  # from when they are asked for until they are left
        self.running = None
        self.kills = 0
        self.changed = set()  # buffers; whoever checks them empties this
        self.reached = Counter()

    def connect(self, name, shared_memory):
        self.sessions.append(Session(name, shared_memory))
        return self.sessions[-1]

    def disconnect(self, session):
        self._note("disconnect during a job", self.running and self.running.session is session)
        self._note("disconnect with queued jobs", any(j.session is session for j in self.waiting))
        self._doom_jobs(session, CANCELLED)
        self._end(session)

    def allocate(self, session, size):
        buffer = Buffer(f"b{len(self.buffers)}", session, size, self.line)
        self.buffers.append(buffer)
        self.changed.add(buffer)
        return buffer

    def free(self, buffer):
        self._note("free of a leased buffer", buffer in self.leased)
        buffer.is_freed = True

    def submit(self, work):
        if reasons := self._reasons_to_refuse(work):
            self._refuse(work, reasons)
        else:
            for earlier in self.pending:
                self._note(hazard := work.hazard_from(earlier), hazard)
                self._note(f"{work.kind} waits", hazard)
            self.pending.append(work)
            if work.kind == "map":
                self.maps.append(work)
        self._advance()

    def cancel(self, work):
        """Anything but a job that is still in the daemon goes ahead, with nobody waiting."""
        if work.kind == "map":
            self.maps.remove(work)
        elif work is self.running:
            self._note("cancel too late")
        elif work.steps_done:
            self._note("cancel between a graph's steps")
        elif work.kind == "job":
            self._note(
                "cancel of a queued job" if work in self.ready else "cancel of a blocked job"
            )
            work.fails_with = CANCELLED
            self._advance()

    def withdraw(self, work, failure):
        """It ended before the SDK sent it."""
        self._note(f"{work.kind} that was never sent")
        work.outcome = failure
        self._spoil(work)
        self._advance()

    def modify(self, work, data):
        """Without shared memory the bytes arrive later, but nothing may look before then."""
        work.target.bytes[:] = data

    def leave(self, work):
        self.maps.remove(work)
        self.changed.add(work.target.buffer)

    def dispatch(self, pixels):
        """The rules leave open which ready job is next, so the model is told."""
        matches = [job for job in self.ready if job.pixels == pixels]
        assert matches, f"the device got the job of {pixels} pixels; only {self.ready} may run"
        (self.running,) = matches
        self._note("job between a graph's steps", any(job.steps_done for job in self.ready))

    def finish_job(self):
        job, self.running = self.running, None
        image = job.source.bytes if job.source else job.data
        counts = np.bincount(image, minlength=256).astype(np.int32).view(np.uint8)
        if job.target and not job.steps_done:
            self._store(job.target, counts)
        job.steps_done += 1
        if job.steps_done == job.steps:
            self._retire(job, Success(None if job.target else counts))
        else:
            self._note("graph abandoned between steps", job.fails_with)
        self._advance()

    def kill_firmware(self):
        job = self.running
        self.kills += 1
        if not job:
            return
        self._note("kill with jobs queued", self.ready)
        self._note("kill in a graph's later step", job.steps_done)
        job.session.faults += 1
        is_expelled = job.session.faults == FAULTS_ALLOWED and job.session.is_open
        if is_expelled:
            self._note("three faults")
            self._doom_jobs(job.session, EXPELLED)
        self.running = None
        self._retire(job, KILLED)
        self._advance()
        if is_expelled:
            self._end(job.session)

    @property
    def jobs(self):
        return [work for work in self.pending if work.kind == "job"]

    @property
    def waiting(self):
        return [job for job in self.jobs if job is not self.running]

    @property
    def with_turns_to_come(self):
        return [job for job in self.jobs if job.steps_done + (job is self.running) < job.steps]

    @property
    def ready(self):
        return [job for job in self.waiting if not self._is_blocked(job)]

    @property
    def leased(self):
        return {span.buffer for work in (*self.pending, *self.maps) for span in work.spans}

    @property
    def allocated(self):
        return self.leased | {buffer for buffer in self.buffers if not buffer.is_freed}

    def bytes_with(self, buffers):
        """Theirs, and a page for the running job's workspace and for each job's own memory."""
        pages = sum(-(-buffer.size // mmap.PAGESIZE) for buffer in buffers)
        own = sum(
            job.steps > 1 or (job.has_host_port and not job.session.shared_memory)
            for job in self.jobs
        )
        return (pages + own + bool(self.running)) * mmap.PAGESIZE

    def unanswered(self, session):
        return sum(work.session is session and work.kind != "spoil" for work in self.pending)

    def sessions_that_stage(self):
        return {
            work.session
            for work in self.pending
            if work.session.shared_memory and (work.has_host_port or work.kind in ("read", "write"))
        }

    def readable_at_once(self, buffer):
        """Spans that are each valid throughout, or invalid for one cause."""
        busy = [span.whole_lines for work in (*self.pending, *self.maps) for span in work.writes]
        idle = [] if buffer.is_freed else Span(buffer, 0, buffer.size).without(busy)
        return [run for span in idle for run, _ in span.runs(span.causes)]

    def _reasons_to_refuse(self, work):
        own = self._own_spans(work)
        mapped = [other.target for other in self.maps]
        reasons = {
            "has no buffer": len(own) < len(work.spans),
            "inside map": any(span.touches(mapped) for span in own),
            "overlap": work.kind == "job" and len(own) == 2 and own[0].touches(own[1:]),
        }
        return [reason for reason, applies in reasons.items() if applies]

    def _own_spans(self, work):
        return [s for s in work.spans if s.buffer.session is work.session and not s.buffer.is_freed]

    def _refuse(self, work, reasons):
        work.outcome = Failure("InvalidRequest", "|".join(reasons))
        for reason in reasons:
            self._note(f"refusal: {reason}")
        self._note(
            "another session's handle",
            any(s.buffer.session is not work.session and not s.buffer.is_freed for s in work.spans),
        )
        self._spoil(work)

    def _spoil(self, work):
        if work.kind in ("job", "write") and work.target in self._own_spans(work):
            spared = work.reads + [other.target for other in self.maps]
            if lost := work.target.without(spared):
                self.pending.append(
                    Work("spoil", work.session, spoils=lost, fails_with=work.outcome)
                )

    def _is_blocked(self, work):
        return any(map(work.hazard_from, self.pending[: self.pending.index(work)]))

    def _advance(self):
        for work in list(self.pending):
            if work is self.running or self._is_blocked(work):
                continue
            seen = outcome_of_reading(work.source) if work.source else Success()
            if work.fails_with:
                self._retire(work, work.fails_with)
            elif isinstance(seen, Failure):
                self._note(f"{work.kind} of invalid bytes")
                self._retire(work, seen)
            elif work.kind != "job":
                if work.kind == "write":
                    self._store(work.target, work.data)
                self._retire(work, seen)

    def _store(self, span, data):
        self._note("invalid bytes overwritten", any(span.causes))
        span.bytes[:] = data
        span.set_cause(None)

    def _retire(self, work, outcome):
        self.pending.remove(work)
        work.outcome = outcome
        self.changed.update(span.buffer for span in work.writes)
        if isinstance(outcome, Failure):
            if work in self.maps:
                self.maps.remove(work)
            elif work.kind != "map":
                for span in work.writes:
                    span.set_cause(outcome.pattern)

    def _doom_jobs(self, session, failure):
        for job in self.with_turns_to_come:
            if job.session is session:
                job.fails_with = job.fails_with or failure
        self._advance()

    def _end(self, session):
        session.is_open = False
        self.sessions.remove(session)
        self.maps = [work for work in self.maps if work.session is not session]
        for buffer in self.buffers:
            buffer.is_freed |= buffer.session is session

    def _note(self, state, condition=True):
        if condition:
            self.reached[state] += 1
