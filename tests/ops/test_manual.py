"""The manual describes every operation, and its docstring every parameter."""

import dataclasses
import re
from pathlib import Path

from evkernels.ops import CONTRACTS
from evrun import ops

PAGES = Path(__file__).parents[2] / "docs/reference/operations"


def rendered_on(page):
    return re.findall(r"^::: evrun\.ops\.(\w+)", page.read_text(), re.M)


def test_every_exported_name_is_rendered_once():
    names = [name for page in PAGES.glob("*.md") for name in rendered_on(page)]
    assert sorted(names) == sorted(ops.__all__)


def test_the_index_gives_every_operations_targets():
    rows = re.findall(r"^\| \[.*?\]\((.*?)\) \|.*\|(.*)\|", (PAGES / "index.md").read_text(), re.M)
    listed = {
        name: tuple(re.findall(r"`(\w+)`", targets))
        for page, targets in rows
        for name in rendered_on(PAGES / page)
    }
    expected = {contract.parameters.__name__: contract.targets for contract in CONTRACTS}
    assert {name: listed.get(name) for name in expected} == expected


def test_every_field_is_documented():
    for cls in filter(dataclasses.is_dataclass, (getattr(ops, name) for name in ops.__all__)):
        twin = re.match(r"(\w+), with the same parameters", cls.__doc__)
        text = getattr(ops, twin[1]).__doc__ if twin else cls.__doc__
        documented = re.findall(r"^ +([a-z]\w*): ", text, re.M)
        assert documented == [field.name for field in dataclasses.fields(cls)], cls
