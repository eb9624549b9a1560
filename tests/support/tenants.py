"""A tenant outside any daemon, for tests of the daemon's parts."""

from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Account, Budget
from evrun.daemon.turns import Share, Turns


def lone_tenant(memory=1 << 30, is_background=False):
    account = Account(Budget(memory), memory, memory)
    return Tenant("lone", "", "", is_background, account, Share(Turns()))
