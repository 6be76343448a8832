"""Every name, argument and option of release f9d8f94 is still there, in its place."""

import json
from pathlib import Path

import pytest

from tests.release.interface import commands, signatures

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


def test_every_released_call_still_binds():
    current = signatures()
    for name, released in RELEASED["signatures"].items():
        assert name in current, name
        bare = [each.strip("*=") for each in current[name]]
        placed = [each.rstrip("=") for each in released if not each.startswith("*")]
        assert [each.rstrip("=") for each in current[name][: len(placed)]] == placed, name
        assert {each.strip("*=") for each in released} <= set(bare), name
        needed = {each.lstrip("*") for each in current[name] if not each.endswith("=")}
        assert needed <= {each.lstrip("*") for each in released}, name


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_released_option_is_still_taken(command):
    assert set(RELEASED["commands"][command]) <= set(commands()[command])
