"""What one tenant's past on a device says about its next step: how long, and how light."""

import math

from evkernels.plan import Step

BRIEF_SECONDS = 0.005  # a step whose worst case is no longer than this is not worth pausing
LONG_SECONDS = 0.02  # a step that has run for this long is no longer short
STRANGERS_MERIT = LONG_SECONDS / 2  # at most

_MOST_SAVED_SECONDS = 0.2  # enough for a camera to catch up after a stall
_MOST_SPENT_SECONDS = _MOST_SAVED_SECONDS / 4  # on one step
_TRIAL_SECONDS = 0.002  # for a new tenant, or a kind of step that it has not run before
_TYPICAL_WORST_SECONDS = 0.1
_LONGEST_ESTIMATE = 1.5 * LONG_SECONDS  # so that one odd run does not decide what a step is
_FADING = 0.75  # of a rest, with each job
_LEAST_REST_SECONDS = 50e-6
_MOST_KINDS = 64


class Habits:
    """A tenant is light while its steps are short, and it is idle for longer than they take."""

    __slots__ = ("_estimates", "_last_jobs_rest", "_rest", "_saved")

    def __init__(self) -> None:
        self._saved = _TRIAL_SECONDS  # idle time, less device time
        self._rest = STRANGERS_MERIT  # how long it has lately been idle between jobs
        self._last_jobs_rest = self._rest
        self._estimates: dict[int, float] = {}

    def note_rest(self, seconds: float) -> None:
        self._saved += seconds
        if self._saved > _MOST_SAVED_SECONDS:
            self._saved = _MOST_SAVED_SECONDS
        if seconds > self._rest:
            self._rest = min(seconds, LONG_SECONDS)

    def note_job(self) -> None:
        self._last_jobs_rest, self._rest = self._rest, self._rest * _FADING

    def note_step(self, step: Step, seconds: float, was_evicted: bool) -> None:
        self._saved -= seconds if seconds < _MOST_SPENT_SECONDS else _MOST_SPENT_SECONDS
        if self._saved < 0:
            self._saved = 0
        if step.worst_seconds <= BRIEF_SECONDS:
            return
        if len(self._estimates) >= _MOST_KINDS:
            self._estimates.clear()
        before = self._estimates.get(kind := _kind_of(step), 0)
        if was_evicted:  # twice makes it long, however little it ran
            after = max(seconds, before + LONG_SECONDS / 2)
        else:
            after = (before + min(seconds, _LONGEST_ESTIMATE if before else math.inf)) / 2
        self._estimates[kind] = min(after, _LONGEST_ESTIMATE)

    def estimate(self, step: Step) -> float:
        """How long steps of that kind have lately taken, or zero if there has been none."""
        return 0 if step.worst_seconds <= BRIEF_SECONDS else self._estimates.get(_kind_of(step), 0)

    def lightness(self, step: Step, has_job_begun: bool, has_backlog: bool) -> tuple[float, float]:
        """For how long the step may run ahead of busy tenants, and its merit among light ones.

        The idlest go first, and then the quickest. A stranger is judged by its worst case.
        """
        expected = self.estimate(step)
        if expected >= min(LONG_SECONDS, self._saved):
            return 0, 0
        rest = self._last_jobs_rest if has_job_begun else self._rest
        has_rested = rest >= _LEAST_REST_SECONDS + expected / 16
        if not expected and step.worst_seconds > BRIEF_SECONDS:
            merit = min(rest, STRANGERS_MERIT) / (1 + step.worst_seconds / _TYPICAL_WORST_SECONDS)
            return (min(self._saved, _TRIAL_SECONDS), merit) if has_rested else (0, 0)
        credit, merit = min(self._saved, LONG_SECONDS), rest - expected / 2
        if self._saved > LONG_SECONDS and not has_backlog:
            # A camera that is late stops resting, and must not be made later for that.
            return credit, max(merit, math.nextafter(STRANGERS_MERIT, math.inf))
        return (credit, merit) if has_rested else (0, 0)


def _kind_of(step: Step) -> int:
    """Steps are alike if they have one operation, and worst cases of about the same size."""
    return math.frexp(step.worst_seconds)[1] << 16 | step.opcode
