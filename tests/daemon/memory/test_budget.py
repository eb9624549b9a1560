"""An account skips most of its sums, and must still claim and refuse as if it did them all."""

import random

from evrun import ResourceExhausted
from evrun.daemon.memory.budget import Account, Budget, Charge, Use


class Thorough(Account):
    _covered_jobs = property(lambda _: -1, lambda *_: None)


def history(kind, seed):
    choices, budget = random.Random(seed), Budget(1000)
    accounts, charges = [kind(budget, 600, 300, allowance=40) for _ in range(2)], []
    for _ in range(400):
        account, size, refusal = choices.choice(accounts), choices.randrange(1, 250), None
        try:
            match choices.randrange(10):
                case 0:
                    account.command_started(size)
                    account.command_ended()
                case 1:
                    account.forget_recent()
                case 2 | 3 | 4 | 5 if charges:
                    charges.pop(choices.randrange(len(charges))).release()
                case _:
                    charges.append(Charge(account, choices.choice([*Use, Use.JOBS]), size))
        except ResourceExhausted as error:
            refusal = str(error)
        yield budget.claimed, account.claim, refusal
    for account in accounts:
        account.forget_recent()


async def test_jobs_inside_the_reserve_change_no_claim_and_no_refusal():
    for seed in range(20):
        steps = list(history(Account, seed))
        assert steps == list(history(Thorough, seed))
        assert any(refusal for *_, refusal in steps)
