from pathlib import Path

import numpy as np

import jobmem
from jobmem_analysis.readers.recording.rows import Rows
from tests.support.recordings import record


def test_a_column_that_first_varies_late_keeps_its_earlier_cells():
    rows, count = Rows(("same", "late", "unknown_at_first", "name")), 90_000
    for second in range(count - 1):
        rows.add(second, [[7, 5, None, "python"]])
    rows.add(count - 1, [[7, "damaged", 3, "java"]])
    frame = rows.columns()
    assert frame["time_s"].tolist() == list(range(count))
    np.testing.assert_array_equal(frame["same"], [7] * count)
    np.testing.assert_array_equal(frame["late"], [5] * (count - 1) + [np.nan])
    np.testing.assert_array_equal(frame["unknown_at_first"], [np.nan] * (count - 1) + [3])
    assert frame["name"].tolist() == ["python"] * (count - 1) + ["java"]


def test_a_user_may_change_one_cell_of_any_column(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBMEM_DIR", str(tmp_path))
    job = jobmem.load(record(lambda _: [100], 5)).job
    job.loc[0, ["limit_bytes", "swap_bytes"]] = 1.0
    assert job["limit_bytes"].sum() == job["swap_bytes"].sum() == 1


def test_a_process_with_no_number_is_a_damaged_line(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBMEM_DIR", str(tmp_path))
    path = Path(record(lambda _: [100], 5))
    whole = jobmem.load(path)
    path.write_text(path.read_text().replace('"processes":[[0,', '"processes":[[null,', 1))
    damaged = jobmem.load(path)
    assert (len(damaged.job), len(damaged.processes)) == (len(whole.job), len(whole.processes) - 1)
    assert "1 damaged line" in damaged.tasks[0].tracks[0].notes[0]
