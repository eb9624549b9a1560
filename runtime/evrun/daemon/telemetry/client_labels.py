"""Adds up what clients have done by name, under a bounded number of labels."""

import weakref
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

from evrun.daemon.executor.tenant import Tenant
from evrun.wire.identity import escaped

MOST_LABELS = 64
OTHER = "other"
# Prometheus forgets a series within five minutes, so a counter that returns later is a new one.
KEPT_SECONDS = 600
_MOST_LABEL_LENGTH = 128  # escapes can make a name ten times as long


@dataclass(slots=True)
class Counts:
    jobs: int = 0
    nbytes: int = 0
    device_seconds: float = 0
    refusals: int = 0


def label_for(name: str) -> str:
    return escaped(name)[:_MOST_LABEL_LENGTH] or "unnamed"


class ClientLabels:
    """The first names get labels of their own, and the rest share `OTHER`. No total ever falls."""

    def __init__(self, tenants: Collection[Tenant]) -> None:
        self.totals = {OTHER: Counts()}
        self._tenants = tenants
        self._labels: dict[str, str] = {}  # by name
        self._last_seen: dict[str, float] = {}  # by name, the longest ago first
        # Its jobs and bytes that are in no total yet, and its seconds and refusals that are in one.
        self._counts = weakref.WeakKeyDictionary[Tenant, Counts]()

    def count_job(self, tenant: Tenant, jobs: int, nbytes: int) -> None:
        counts = self._counts_of(tenant)
        counts.jobs += jobs
        counts.nbytes += nbytes
        if tenant not in self._tenants:  # the job outlived its session
            self.count_departure(tenant)

    def count_departure(self, tenant: Tenant) -> None:
        # Clients that come and go between scrapes must leave labels for those that stay.
        if len(self._labels) < MOST_LABELS // 2:
            self._add_label(tenant.name)
        self._add_to_total(tenant)

    def update(self) -> dict[str, str]:
        """Brings the totals up to date, and returns the label for each tenant's id."""
        names = dict.fromkeys(tenant.name for tenant in self._tenants)
        for name in names:
            self._note_seen(name)
        for name in names:
            if name not in self._labels and self._make_room():
                self._add_label(name)
        return {tenant.id: self._add_to_total(tenant) for tenant in self._tenants}

    def _counts_of(self, tenant: Tenant) -> Counts:
        return self._counts.get(tenant) or self._counts.setdefault(tenant, Counts())

    def _add_to_total(self, tenant: Tenant) -> str:
        self._note_seen(tenant.name)
        label = self._labels.get(tenant.name, OTHER)
        total, own = self.totals[label], self._counts_of(tenant)
        total.jobs += own.jobs
        total.nbytes += own.nbytes
        total.device_seconds += tenant.device_seconds - own.device_seconds
        total.refusals += tenant.refusals - own.refusals
        own.jobs = own.nbytes = 0
        own.device_seconds, own.refusals = tenant.device_seconds, tenant.refusals
        return label

    def _note_seen(self, name: str) -> None:
        if self._last_seen.pop(name, None) is not None:
            self._last_seen[name] = monotonic()

    def _add_label(self, name: str) -> None:
        label = label_for(name)
        if label not in self.totals:
            self._labels[name], self._last_seen[name] = label, monotonic()
            self.totals[label] = Counts()

    def _make_room(self) -> bool:
        if len(self._labels) >= MOST_LABELS:
            name, last_seen = next(iter(self._last_seen.items()))
            if monotonic() - last_seen < KEPT_SECONDS:
                return False
            del self._last_seen[name], self.totals[self._labels.pop(name)]
        return True
