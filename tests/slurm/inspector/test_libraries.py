import pytest

from jobmem_exporter.base.units import MIB
from jobmem_slurm.inspector.probe import libraries


@pytest.mark.parametrize(
    ("share_found", "walked_at"), [(0, [3, 6, 9, 72, 75, 78]), (0.5, [*range(3, 90, 3)])]
)
def test_walks_that_find_nothing_wait_until_the_process_is_much_older(share_found, walked_at, monkeypatch):
    now, walks = [0], []
    monkeypatch.setattr(libraries, "monotonic", lambda: now[0])
    search = libraries.Libraries()
    for now[0] in range(0, 90, 3):
        held_bytes = now[0] * MIB
        if search.are_worth_walking(held_bytes, users_bytes=0):
            search.walked(held_bytes, share_found * held_bytes)
            walks.append(now[0])
    assert walks == walked_at
