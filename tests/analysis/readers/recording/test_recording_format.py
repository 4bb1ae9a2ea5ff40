import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobmem
from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.format import FORMAT_VERSION
from jobmem_exporter.sampling.spikes import Spikes
from tests.support.recordings import record, sample_of

SAMPLES = Path(__file__).with_name("samples")
WHOLE = (SAMPLES / "format-1.jsonl").read_bytes()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_opens_whole(version):
    path = SAMPLES / f"format-{version}.jsonl"
    rows = [line for line in map(json.loads, path.read_text().splitlines()) if "job" in line]
    run = jobmem.load(path)
    assert list(run.job["held_bytes"]) == [row["job"][0] for row in rows]
    assert len(run.processes) == sum(len(row["processes"]) for row in rows)
    diagnosis = jobmem.diagnose(run)
    assert (diagnosis.verdict, diagnosis.ending, diagnosis.worst.notes) == ("leak", "completed", ())
    assert [process.role for process in diagnosis.findings[0].processes] == ["worker"] * 4


@pytest.mark.parametrize(
    ("sample", "holder"),
    [
        ("format-1-probed", ("results", "collect.py", 5)),
        ("format-2.jsonl", ("chain.outputs", "worker_accumulator.py", 30)),
    ],
)
def test_every_format_keeps_its_holders(sample, holder):
    [found] = jobmem.diagnose(jobmem.load(SAMPLES / sample)).findings[0].holders
    assert (found.path, found.file, found.line) == holder


def test_format_2_keeps_its_programs_and_stacks():
    inspection = jobmem.load(SAMPLES / "format-2.jsonl").tasks[0].tracks[0].inspection
    assert {(program.language, program.script) for program in inspection.programs} == {
        ("python", "worker_accumulator.py")
    }
    assert "work" in {frame.function for sample in inspection.stacks for frame in sample.frames}


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "r.jsonl").write_bytes(WHOLE.replace(b'"jobmem_format":1', b'"jobmem_format":99'))
    with pytest.raises(jobmem.JobmemError, match="Upgrade"):
        jobmem.load(tmp_path / "r.jsonl")


@given(length=st.integers(1, len(WHOLE)))
def test_cut_at_any_byte(length, tmp_path):
    (tmp_path / "cut.jsonl").write_bytes(WHOLE[:length])
    run = jobmem.load(tmp_path / "cut.jsonl")
    whole_rows = sum(b'"job":' in line for line in WHOLE[:length].split(b"\n")[1:-1])
    assert len(run.job) - whole_rows in (0, 1)
    assert str(jobmem.diagnose(run)).startswith("jobmem: ")


JSON_PIECES = st.sampled_from(
    [b"null", b"[]", b"{}", b'"x"', b"1e999", b"-", b"9" * 30, b"NaN", b"true", b"\n"]
)


@given(
    damage=st.lists(
        st.tuples(st.integers(0, len(WHOLE)), st.integers(0, 9), st.binary(max_size=4) | JSON_PIECES),
        max_size=30,
    )
)
def test_damage_anywhere(damage, tmp_path):
    data = bytearray(WHOLE)
    for start, length, noise in damage:
        data[start : start + length] = noise
    (tmp_path / "damaged.jsonl").write_bytes(data)
    with suppress(jobmem.JobmemError):
        diagnosis = jobmem.diagnose(jobmem.load(tmp_path / "damaged.jsonl"))
        assert json.loads(json.dumps(diagnosis.to_dict(), allow_nan=False))["verdict"] == diagnosis.verdict
        assert str(diagnosis).startswith("jobmem: ")


def test_rows_thin_out_and_keep_their_extremes():
    def sizes(t):
        return [1000 if t == 100 else 900 if t == 20_001 else 100 if t == 20_002 else 500]

    job = jobmem.load(record(sizes, 40_000)).job
    gaps = job["time_s"].diff()
    assert gaps[job["time_s"] < 30].max() <= 0.5
    assert 50 <= gaps[job["time_s"] > 39_000].median() <= 60
    late = job[job["time_s"] > 200]
    assert (late["held_min_bytes"].min(), late["held_max_bytes"].max()) == (100 * MIB, 900 * MIB)
    assert set(late["held_bytes"]) == {500 * MIB}


def test_a_new_peak_is_written_at_once():
    job = jobmem.load(record(lambda t: [500 if t < 10_001 else 500 + 20 * (t - 10_000)], 10_010)).job
    assert list(job["time_s"][-9:]) == list(range(10_001, 10_010))


def test_processes_past_the_largest_are_summed():
    run = jobmem.load(record(lambda t: range(500, 300, -1), 3))
    last = run.processes[run.processes["time_s"] == run.job["time_s"].iloc[-1]]
    assert (len(last), last["pid"].isna().sum()) == (65, 1)
    assert last["held_bytes"].sum() == run.job["held_bytes"].iloc[-1]


def test_the_first_spike_of_a_new_process_counts_and_a_forks_inherited_mark_does_not():
    main, worker = sample_of([10, 10], 0).processes
    spiked = main._replace(usage=main.usage._replace(peak_bytes=300 * MIB))
    forked = worker._replace(usage=worker.usage._replace(held_bytes=0, peak_bytes=900 * MIB))
    assert Spikes().missed_bytes(sample_of([], 0)._replace(processes=[spiked, forked])) == 200 * MIB
