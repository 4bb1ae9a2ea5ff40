import numpy as np
import pandas as pd
import pytest

import jobmem
from jobmem_analysis.evidence.processes import attribute
from jobmem_analysis.evidence.stages import stages_of
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.contents import BlockSize, Contents, Trail
from jobmem_analysis.model.inspection.holders import HolderHistory
from jobmem_analysis.model.run import Run, Task, Track
from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.inspection import RuleRecord
from jobmem_exporter.recording.typed import Line


def pipeline(*stages, ending="completed", limit_mib=np.nan, **seen):
    """Each stage is a program, its start and end in seconds, and its first and last size in MiB."""
    lives = [("bash", 0, max(stage[2] for stage in stages) + 1, 1, 1), *stages]
    processes = pd.concat(
        pd.DataFrame(
            {
                "time_s": np.arange(start, end + 1.0),
                "held_bytes": np.linspace(first, last, end - start + 1) * MIB,
                "process": pid,
                "pid": pid,
                "name": name,
                "role": "main" if pid else "other",
            }
        )
        for pid, (name, start, end, first, last) in enumerate(lives)
    ).assign(anon_bytes=lambda frame: frame["held_bytes"])
    job = processes.groupby("time_s", as_index=False)[["held_bytes", "anon_bytes"]].sum()
    job["limit_bytes"] = limit_mib * MIB
    job["oom_kills"] = (ending == "oom-kill") * (job["time_s"] == job["time_s"].max())
    track = Track.of(job, processes, inspection=Inspection(**seen) if seen else None)
    task = Task((track,), name="run.sh", ending=ending, started_at=1e9)
    return jobmem.diagnose(Run((task,), "r", "recording"))


def census(pid, count, keeper):
    blocks = (BlockSize(4096, 4096, count, 50 * MIB),)
    trails = (Trail(keeper, 1.0, (), (), None),)
    return Contents(100, pid, 60, 50 * MIB, malloc_bytes=50 * MIB, blocks=blocks, trails=trails)


def test_a_stage_that_leaked_until_it_exited_is_a_leak_whatever_follows():
    found = pipeline(("mesh", 0, 20, 30, 30), ("solver", 21, 140, 10, 900), ("plot", 141, 400, 40, 40))
    assert found.verdict == "leak" and found.findings[0].processes[0].name == "solver"
    assert "solver: up to 900 MiB, holds the peak, grew until it exited" in str(found)
    assert found.to_dict()["program"]["script"] == "run.sh"


def test_a_scripts_small_tools_do_not_make_a_pipeline_of_one_program():
    assert "Stages" not in str(pipeline(("solver", 0, 140, 300, 300), ("rm", 141, 142, 0.3, 0.3)))


def test_a_healthy_pipelines_stages_share_a_line():
    text = str(pipeline(("mesh", 0, 60, 200, 200), ("solver", 61, 140, 300, 300)))
    assert "solver: up to 300 MiB, holds the peak; mesh: up to 200 MiB" in text


def test_the_leak_of_a_stage_that_has_exited_is_not_forecast():
    found = pipeline(
        ("solver", 0, 120, 10, 900), ("plot", 121, 400, 40, 40), ending="running", limit_mib=1000
    )
    assert (found.verdict, found.worst.forecast) == ("leak", None)


def test_ever_larger_stages_are_no_leak():
    found = pipeline(*((f"step{n}", 30 * n, 30 * n + 29, 100 * n + 50, 100 * n + 50) for n in range(10)))
    assert (found.verdict, found.severity) == ("levelled-off", None)
    assert [stage.name for stage in found.worst.stages if stage.holds_peak] == ["step9"]


@pytest.mark.parametrize(
    ("name", "seconds", "contents", "verdict"),
    [
        pytest.param("sort", 120, (), "inconclusive", id="known to hold its input"),
        pytest.param("tool", 12, (), "inconclusive", id="just begun"),
        pytest.param("tool", 120, (census(2, 1, "native"),), "inconclusive", id="one buffer"),
        pytest.param("tool", 120, (census(2, 9000, "native"),), "leak", id="blocks pile up"),
        pytest.param("tool", 120, (), "leak", id="nothing but the curve"),
    ],
)
def test_a_stage_that_was_loading_when_it_was_killed_needs_more(name, seconds, contents, verdict):
    stages = ("trim", 0, 20, 700, 700), (name, 21, 21 + seconds, 10, 990)
    found = pipeline(*stages, ending="oom-kill", limit_mib=1000, contents=contents)
    assert (found.verdict, found.severity) == (verdict, "critical")
    assert [stage.name for stage in found.worst.stages if stage.killed] == [name]
    assert (f"too small for {name}" in str(found)) == (verdict != "leak")


def test_a_large_stage_that_had_just_finished_is_not_the_one_killed():
    found = pipeline(("trim", 0, 60, 900, 900), ("tool", 61, 61, 400, 400), ending="oom-kill", limit_mib=1000)
    assert [stage.name for stage in found.worst.stages if stage.killed] == ["tool"]


def test_a_small_bystander_is_not_called_the_one_killed():
    found = pipeline(("trim", 0, 60, 90, 90), ("cut", 0, 70, 1, 1), ending="oom-kill", limit_mib=1000)
    assert "no sample shows which program was killed" in str(found)


def test_hundreds_of_programs_fit_one_screen():
    found = pipeline(*((f"tool{n}", n, n, 50 + n % 7, 50 + n % 7) for n in range(300)))
    assert len(found.worst.stages) == 300 and len(str(found).splitlines()) < 15


def test_one_program_has_no_stages():
    assert not pipeline(("solver", 0, 120, 10, 900)).worst.stages


def test_an_object_that_grew_in_one_stage_is_judged_over_that_stage():
    looks = tuple(range(200, 481, 70))
    series = {"anon": tuple((at - 200) * MIB for at in looks), "items": tuple(at - 200 for at in looks)}
    kept = HolderHistory(2, "kept", "list", looks, series, used_later=False)
    stages = ("align", 0, 180, 260, 260), ("tally", 190, 490, 10, 310), ("model", 491, 580, 20, 160)
    finding = pipeline(*stages, holders=(kept,)).worst.findings[0]
    assert (finding.resource, finding.growth.stage, finding.growth.exited) == ("anon", "tally", True)


def test_rules_are_stages_and_a_process_with_no_known_rule_joins_none():
    rules = {1: RuleRecord("by_name", 1), 2: RuleRecord("by_place", 2), 3: RuleRecord("by_place", 3)}
    lives = [("sort", start, start + 10, 100, 100) for start in (0, 2, 4, 6)]
    found = pipeline(*lives, other_lines=tuple(Line(0, pid, rule) for pid, rule in rules.items()))
    stages = [(each.name, each.runs) for each in found.worst.stages]
    assert stages == [("rule by_name", 1), ("rule by_place", 2), ("sort", 1)]


def test_jobmems_own_command_is_no_stage():
    stages = pipeline(
        ("jobmem", 0, 90, 8, 8), ("align", 0, 40, 50, 50), ("call", 41, 90, 20, 20)
    ).worst.stages
    assert [stage.name for stage in stages] == ["align", "call"]


def test_no_stage_holds_a_peak_that_came_between_samples():
    track = pipeline(("align", 0, 40, 50, 50), ("call", 41, 90, 20, 20)).worst.track
    assert [stage.holds_peak for stage in stages_of(track, killed=False)] == [True, False]
    track.job["held_max_bytes"] = np.where(track.job["time_s"] == 60, 80 * MIB, track.job["held_bytes"])
    assert not any(stage.holds_peak for stage in stages_of(track, killed=False))


@pytest.mark.parametrize(("last_s", "roles"), [(31, ()), (90, ("worker",))])
def test_workers_are_flat_only_if_they_were_there(last_s, roles):
    track = pipeline(("python", 0, 90, 10, 400), ("python", 30, last_s, 5, 5)).worst.track
    track.processes["role"] = np.where(track.processes["pid"] == 2, "worker", track.processes["role"])
    growth = Growth("leak", end_seconds=90, onset_seconds=0, rate_per_second=4 * MIB)
    assert attribute(track, "anon", growth)[1] == roles
