"""The choice of the tests that `make test` leaves out."""

import itertools
from pathlib import Path
from types import SimpleNamespace

from tests.slow import KEPT, most_varied


def test_the_table_names_only_tests_that_exist():
    gone = [
        f"{file}::{name}"
        for file, names in KEPT.items()
        for name in names
        if f"def {name}(" not in (Path(__file__).parent / file).read_text()
    ]
    assert gone == []


def test_the_kept_cases_have_every_value_of_every_parameter():
    cases = [
        SimpleNamespace(callspec=SimpleNamespace(params={"codec": codec, "fate": fate}))
        for codec, fate in itertools.product("abcde", "xyz")
    ]
    kept = [case.callspec.params.values() for case in most_varied(cases, 5)]
    assert len(kept) == 5
    assert set(itertools.chain(*kept)) == set("abcdexyz")
    assert most_varied(cases, 0) == []
