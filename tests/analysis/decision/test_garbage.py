"""Jobs in which garbage was weighed."""

import numpy as np
import pytest

from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.inspection import GarbageRecord, Variable
from jobmem_exporter.recording.typed import Line
from tests.analysis.decision.made_up import T, holder, job

LEVELS_OFF = 100 + np.minimum(4 * T, 400)


def surveys(*sizes_mib, **facts):
    facts = {"types": ("Mesh", "Cache"), "variable": Variable("mesh", "job.py", 9)} | facts
    return [Line(100.0 * at, 1, GarbageRecord(mib * MIB, **facts)) for at, mib in enumerate(sizes_mib, 1)]


def test_garbage_that_has_levelled_off_is_named_with_its_variable_and_cure():
    diagnosis = job(LEVELS_OFF, other_lines=surveys(90, 300, 40))
    assert (diagnosis.verdict, diagnosis.mechanism) == ("inconclusive", "uncollected-cycles")
    for words in ("300 MiB or more", "Mesh, the class of `mesh` (job.py:9)", "gc.collect()"):
        assert words in str(diagnosis)
    assert diagnosis.to_dict()["findings"][0]["garbage"]["size_bytes"] == 300 * MIB


@pytest.mark.parametrize(
    ("held_mib", "sizes_mib"),
    [
        (LEVELS_OFF, (300, 300)),
        (LEVELS_OFF, (20, 60)),
        (10 * LEVELS_OFF, (90, 300)),
        (LEVELS_OFF / 3, (20, 90)),
    ],
    ids=["left once", "little", "a small share", "a small job"],
)
def test_garbage_that_does_not_matter_is_not_mentioned(held_mib, sizes_mib):
    diagnosis = job(held_mib, other_lines=surveys(*sizes_mib))
    assert (diagnosis.verdict, diagnosis.severity) == ("stable", None)
    assert "garbage" not in str(diagnosis)


def test_a_leak_beside_garbage_keeps_its_own_cause():
    assert job(100 + T, other_lines=surveys(40, 250), holders=[holder(1)]).mechanism == "container"
    assert job(100 + T, other_lines=surveys(40, 200)).mechanism is None


def test_a_collector_that_is_off_is_the_cause():
    assert job(100 + T, other_lines=surveys(100, 400, collector_off=True)).mechanism == "gc-disabled"
