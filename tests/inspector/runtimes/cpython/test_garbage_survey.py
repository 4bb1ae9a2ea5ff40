"""Real processes with garbage in cycles. What `gc.collect()` would free is known from the job itself."""

import sys

import pytest

from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.inspection import Variable
from jobmem_inspector.runtimes.cpython.garbage_survey import GarbageReader
from tests.support.pythons import every_python, python_of
from tests.support.targets import opened, take_turn

STEPS = 40
JOB = """\
import gc, os, sys
def data():
    return b"x" * (1 << 20)
class Model:
    def __init__(self):
        self.parts = [Part(self) for _ in range(50)]
        self.cache = {"weights": (data(), 1)}
class Part:
    __slots__ = ("model",)
    def __init__(self, model):
        self.model = model
def attributes():
    return Model()
def with_a_dict():
    return vars(Model())["parts"][0].model
def closure():
    kept = data()
    def again():
        return again, kept
    return again
def new_class():
    class Local:
        table = data()
    return Local()
def shared():
    model = Model()
    model.cache = SHARED
    return model
SHARED = {"weights": bytes(range(256)) * 200_000}
gc.collect()
gc.disable()
make, alive = globals()[sys.argv[1]], []
for step in range(int(sys.argv[2])):
    model = make()
    alive += [model] * (sys.argv[3] == "alive")
    if step < 30 and sys.argv[3] == "old":
        gc.collect(1)  # The model is in use, and so moves to the old generation.
os.write(1, b"\\n")  # Unlike print, this makes no objects while the test reads.
os.read(0, 1)
"""


def surveyed(tmp_path, kind, fate="young", python=sys.executable, live_mib=0, source=JOB):
    (tmp_path / "job.py").write_text(source)
    with opened(tmp_path / "job.py", kind, STEPS + 1, fate, python=python) as (_, target):
        reader = GarbageReader(target.python, lambda: live_mib * MIB)
        turns = [take_turn(target, reader, at, held_bytes=300 * MIB, cpu_seconds=60) for at in (0, 1)]
        return [record for turn in turns for record in turn]


@every_python
@pytest.mark.parametrize("kind", ["attributes", "with_a_dict", "closure", "new_class"])
def test_garbage_is_weighed_in_young_and_old_generations(tmp_path, release, kind):
    (found,) = surveyed(tmp_path, kind, "old", python_of(release))
    assert STEPS <= found.size / MIB < STEPS + 1


def test_the_class_and_the_variable_are_named(tmp_path):
    (found,) = surveyed(tmp_path, "attributes")
    assert (found.types[0], found.variable) == ("Model", Variable("model", "job.py", 34))
    assert found.collector_off


@every_python
def test_cycles_that_are_in_use_are_no_garbage(tmp_path, release):
    assert not surveyed(tmp_path, "attributes", "alive", python_of(release))


def test_what_garbage_shares_with_live_objects_is_not_counted(tmp_path):
    assert not surveyed(tmp_path, "shared")


def test_arrays_count_once_however_many_views_they_have(tmp_path):
    arrays = 'whole = numpy.ones(1 << 17); return {"a": whole[:10], "b": whole.T}'
    source = "import numpy\n" + JOB.replace('return b"x" * (1 << 20)', arrays)
    (found,) = surveyed(tmp_path, "attributes", source=source)
    assert STEPS <= found.size / MIB < STEPS + 1


def test_a_process_whose_memory_is_known_to_be_alive_is_not_surveyed(tmp_path):
    assert not surveyed(tmp_path, "attributes", live_mib=200)
