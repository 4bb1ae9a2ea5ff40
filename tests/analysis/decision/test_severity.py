from dataclasses import replace

import numpy as np
import pytest

from jobmem_analysis.decision.judge import judge
from jobmem_analysis.evidence.context import JobContext
from jobmem_analysis.model.inspection.contents import Contents, Trail
from jobmem_analysis.model.inspection.holders import LoopHistory, Site
from jobmem_analysis.series.thresholds import BYTES
from jobmem_exporter.base.units import MIB
from tests.analysis.decision.made_up import LOOKS, T, at_line, holder, job

HOUR = {"time_limit_seconds": 3600}


@pytest.mark.parametrize(
    ("ending", "facts", "severity"),
    [
        ("completed", {"limit_mib": 4000}, "minor"),
        ("completed", {"limit_mib": 1200}, "warning"),
        ("completed", {}, "warning"),
        ("completed", {"limit_mib": 1500, "task": HOUR}, "minor"),
        ("completed", {"limit_mib": 4000, "holders": [holder(1, used_later=False)]}, "warning"),
        ("timeout", {"limit_mib": 4000}, "warning"),
        ("running", {"limit_mib": 3000, "task": HOUR}, "critical"),
        ("running", {"limit_mib": 8000, "task": HOUR}, "minor"),
        ("running", {"limit_mib": 8000}, "warning"),
        ("oom-kill", {"limit_mib": 710}, "critical"),
    ],
)
def test_the_same_growth_is_as_loud_as_its_risk(ending, facts, severity):
    diagnosis = job(100 + T, ending, **facts)
    assert (diagnosis.verdict, diagnosis.severity, diagnosis.passes) == ("leak", severity, False)
    assert str(diagnosis).startswith("jobmem: GROWING." if severity == "minor" else "jobmem: LEAK.")


def test_small_growth_is_minor_and_gets_a_request():
    diagnosis = job(30 + T / 20)
    assert diagnosis.severity == "minor" and "--mem=" in str(diagnosis)


@pytest.mark.parametrize(("total", "severity"), [(900, "minor"), (3400, "critical")])
def test_a_loop_that_will_finish_in_time_is_no_threat(total, severity):
    seen = {"holders": [holder(1)], "loops": [LoopHistory(1, "tqdm", total, LOOKS, LOOKS)]}
    assert job(100 + T, "running", limit_mib=3000, task=HOUR, **seen).severity == severity


@pytest.mark.parametrize(("limit_mib", "severity"), [(None, "minor"), (4000, "minor"), (1000, "warning")])
def test_a_buffer_is_a_risk_only_if_its_bound_would_not_fit(limit_mib, severity):
    diagnosis = job(50 + T, limit_mib=limit_mib, holders=[holder(1, bound_items=1800)])
    assert (diagnosis.mechanism, diagnosis.severity, diagnosis.passes) == ("bounded-buffer", severity, True)


def test_a_completed_jobs_own_result_is_no_leak_in_text_or_json():
    diagnosis = job(100 + T, limit_mib=1000, holders=[holder(1, used_later=True)])
    data = diagnosis.to_dict()
    assert (data["verdict"], data["rule"], data["severity"]) == ("inconclusive", "own-result", "minor")
    assert (data["findings"][0]["verdict"], data["findings"][0]["use"]) == ("inconclusive", "result")
    assert data["seconds_to_limit"] is None and diagnosis.passes
    assert str(diagnosis).startswith("jobmem: GROWING.") and "Try" not in str(diagnosis)


@pytest.mark.parametrize(
    ("facts", "use"),
    [({"used_at": Site("job.py", 9, "consulted")}, "doubtful"), ({"item_type": "ValueError"}, "waste")],
)
def test_what_is_used_but_is_no_result_gets_its_advice(facts, use):
    diagnosis = job(100 + T, holders=[holder(1, used_later=True, **facts)])
    assert (diagnosis.verdict, diagnosis.findings[0].use) == ("leak", use) and "Try" in str(diagnosis)


def test_an_object_that_is_replaced_by_larger_ones_is_given_no_rate():
    text = str(job(100 + T, holders=[holder(1, used_later=True, sites=(Site("job.py", 6, "replaced"),))]))
    assert "is made anew at job.py:6" in text and "/min" not in text


@pytest.mark.parametrize(
    ("keeper", "tooth_mib", "advised"),
    [("garbage", 200, True), ("garbage", 40, False), ("python", 200, False)],
)
def test_garbage_that_doubles_a_job_is_not_stable(keeper, tooth_mib, advised):
    trails = (Trail(keeper=keeper, share=1.0),)
    census = Contents(90, 1, 70, 30 * MIB, malloc_bytes=30 * MIB, trails=trails, in_python=True)
    diagnosis = job(100 + tooth_mib * (T % 100) / 100, contents=[census])
    assert (diagnosis.verdict != "stable", "gc.collect()" in str(diagnosis)) == (advised, advised)
    assert "malloc_trim" not in str(diagnosis)


@pytest.mark.parametrize(("cpu_seconds", "shape"), [(T, "accelerating"), (T**2 / 1200, "uneven")])
def test_a_leak_that_quickens_with_its_share_of_the_cpu_is_not_accelerating(cpu_seconds, shape):
    assert f"{shape} since" in str(job(100 + T**2 / 600, columns={"cpu_seconds": cpu_seconds}))


@pytest.mark.parametrize(
    ("facts", "verdict", "words"),
    [
        ({"used_at": Site("job.py", 9, "picked")}, "leak", "only the fields that are read at job.py:9"),
        ({"sites": (Site("job.py", 6, "chained"),)}, "leak", "the earlier one to None"),
        ({"sites": (Site("job.py", 6, "assigned"),), "path": "files[*]"}, "leak", "each item of files keeps"),
        ({"sites": (Site("job.py", 6, "built"),), "used_later": None}, "inconclusive", "what the work needs"),
    ],
)
def test_the_source_tells_a_result_from_what_keeps_more_than_is_used(facts, verdict, words):
    diagnosis = job(100 + T, holders=[replace(holder(1, used_later=True), **facts)])
    assert diagnosis.verdict == verdict and words in " ".join(str(diagnosis).split())


def test_a_queue_that_is_read_is_still_a_backlog():
    assert job(100 + T, holders=[holder(1, used_later=True, queue_type="Queue")]).severity == "warning"


@pytest.mark.parametrize(
    ("types", "verdict"), [(("ndarray", "list"), "inconclusive"), (("ndarray", "dict"), "leak")]
)
def test_a_list_that_has_no_name_yet_is_being_gathered(types, verdict):
    trails = (Trail(keeper="python", share=1.0, types=types),)
    census = Contents(500, 1, 100, 400 * MIB, malloc_bytes=400 * MIB, trails=trails, in_python=True)
    assert job(100 + T, holders=[], contents=[census]).verdict == verdict


def test_what_a_pool_maps_is_a_result_though_a_last_step_joins_it():
    kept = replace(holder(1, origin="standard"), path="pool._cache[*]._value")
    diagnosis = job(100 + T, holders=[kept], stacks=at_line(7, 0, 500) + at_line(8, 500, 600))
    assert diagnosis.findings[0].use == "result" and "Try" not in str(diagnosis)


@pytest.mark.parametrize(("bulk_type", "advised"), [(None, True), ("KNeighborsRegressor", False)])
def test_views_inside_a_librarys_objects_are_not_the_users_to_copy(bulk_type, advised):
    kept = holder(1, bulk_type=bulk_type)
    kept = replace(kept, series={**kept.series, "views": kept.series["items"]})
    assert ("put copies" in str(job(100 + T, holders=[kept]))) == advised


def test_items_that_are_only_reduced_afterwards_still_fail_the_check():
    diagnosis = job(100 + T, holders=[holder(1, used_later=True, used_at=Site("job.py", 9, "iterated"))])
    assert (diagnosis.verdict, diagnosis.severity, diagnosis.passes) == ("leak", "minor", False)


def test_what_a_fast_leak_gains_after_its_last_sample_does_not_make_its_exit_a_plateau():
    context = JobContext(None, completed=True, exit_seconds=479.9)
    assert judge(T, (100 + 5 * np.minimum(T, 480)) * MIB, BYTES, context).verdict == "leak"


@pytest.mark.parametrize(("limit_mib", "is_advised"), [(None, True), (4000, False)])
def test_a_trial_run_is_told_what_to_do_with_items_that_are_only_reduced(limit_mib, is_advised):
    kept = holder(1, used_later=True, used_at=Site("job.py", 9, "iterated"))
    assert ("Try" in str(job(100 + T, limit_mib=limit_mib, holders=[kept]))) == is_advised


def test_a_list_whose_other_uses_cannot_be_ruled_out_may_still_be_trimmed():
    diagnosis = job(
        100 + T, "oom-kill", limit_mib=710, holders=[holder(1, used_at=Site("job.py", 9, "used"))]
    )
    assert "if nothing needs the others, drop all but that many" in str(diagnosis)


def test_what_an_iterator_saves_is_no_result():
    saved = replace(holder(1, used_later=True), type="cycle")
    diagnosis = job(100 + T, holders=[saved])
    assert diagnosis.verdict == "leak" and "while True: yield from source" in str(diagnosis)


def test_a_minor_leak_of_garbage_names_its_types():
    trails = (Trail("garbage", 1.0, ("ndarray", "Table")),)
    censuses = [Contents(at, 1, at - 40, 4 * MIB, 0, 4 * MIB, trails=trails, in_python=True) for at in LOOKS]
    diagnosis = job(100 + T / 10, contents=censuses)
    assert (diagnosis.mechanism, diagnosis.severity) == ("uncollected-cycles", "minor")
    assert "Table" in str(diagnosis)


def test_what_the_job_emptied_and_malloc_keeps_is_no_leak():
    emptied = holder(1, used_later=False)
    series = {name: tuple(np.multiply(each, np.less(LOOKS, 300))) for name, each in emptied.series.items()}
    census = Contents(400, 1, 300, resident_bytes=400 * MIB, malloc_free_bytes=300 * MIB, in_python=True)
    diagnosis = job(100 + np.minimum(T, 300), holders=[replace(emptied, series=series)], contents=[census])
    assert (diagnosis.mechanism, diagnosis.severity) == ("allocator-retention", None)
    assert "free inside malloc" in str(diagnosis)


@pytest.mark.parametrize(("free_mib", "trims"), [(260, True), (130, False)])
def test_a_job_that_is_killed_beside_much_free_space_is_told_to_give_it_back(free_mib, trims):
    census = Contents(590, 1, 500, resident_bytes=270 * MIB, malloc_free_bytes=free_mib * MIB, in_python=True)
    diagnosis = job(np.where(T < 598, 270, 420), "oom-kill", limit_mib=424, contents=[census])
    assert ("malloc_trim" in str(diagnosis)) == trims


def test_a_level_job_that_is_mostly_free_space_says_so():
    census = Contents(400, 1, 300, resident_bytes=400 * MIB, malloc_free_bytes=380 * MIB, in_python=True)
    assert "380 MiB of the process's 400 MiB is free" in str(job(400, contents=[census]))
    assert "free" not in str(job(400, contents=[replace(census, malloc_free_bytes=200 * MIB)]))


@pytest.mark.parametrize("period_seconds", range(160, 300, 20))
def test_a_ramp_that_is_partly_given_back_a_few_times_is_one_growth(period_seconds):
    diagnosis = job(50 + T - period_seconds / 3 * (T // period_seconds))
    assert diagnosis.verdict == "leak"
