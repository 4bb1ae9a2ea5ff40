"""Each rule has a job that it alone gets right, and evidence decides where the curve cannot."""

from dataclasses import replace

import numpy as np
import pytest

from jobmem_analysis.decision import rules
from jobmem_analysis.model.inspection.contents import Contents, Reserve, Trail
from jobmem_analysis.model.inspection.holders import LoopHistory, Site
from jobmem_analysis.model.inspection.stacks import Frame
from jobmem_exporter.base.endings import Refusal
from jobmem_exporter.base.units import GIB, MIB
from tests.analysis.decision.made_up import IMPORT, LOOKS, T, at_line, epochs, holder, java, job, jvm, stacks
from tests.analysis.decision.test_workers_need import staggered_workers

LATE = np.maximum(T - 300, 0)
NOISE = np.random.default_rng(0).normal(size=len(T))
FADING = 700 - 400 * np.exp(-T / 250)
# A fork's resident size stays level as it copies its parent's pages.
FORK = {"role": "worker", "anon_bytes": 700 * MIB}
DATA_SET = replace(holder(0), series={"anon": (500 * MIB,) * len(LOOKS), "items": (1e6,) * len(LOOKS)})
PURGED = 100 + 2 * (T - 30 * (T // 130))
OUTSIDE_MALLOC = Contents(500, 1, 100, 400 * MIB, outside_bytes=400 * MIB, in_python=True)
RESERVED = Contents(500, 1, 400, 100 * MIB, reserve=Reserve(1, 1600 * MIB, 500 * MIB, 1.0))
GARBAGE = Contents(90, 1, 70, 30 * MIB, in_python=True, trails=(Trail(keeper="garbage", share=1.0),))
# The job, its verdict, and how its report opens.
JOBS = {
    "refused": (
        lambda: job(500, "failed", task={"refusal": Refusal("MemoryError", 298 * GIB)}),
        "inconclusive",
        "OUT OF MEMORY",
    ),
    "too-little": (lambda: job(500, seconds=T[:20] / 8), "inconclusive", "INCONCLUSIVE"),
    "imports": (lambda: importing(IMPORT), "inconclusive", "INCONCLUSIVE"),
    "one-call": (
        lambda: job(
            100 + LATE, "oom-kill", limit_mib=400, stacks=at_line(3, 0, 300) + at_line(4, 300, 600, 1)
        ),
        "inconclusive",
        "OUT OF MEMORY, in one call",
    ),
    "jump": (lambda: job(500 + T / 20, "oom-kill", limit_mib=900), "inconclusive", "OUT OF MEMORY"),
    "workers-need": (staggered_workers, "inconclusive", "OUT OF MEMORY"),
    "heap-limit": (
        lambda: java(np.minimum(50 + T, 595), "oom-kill", limit_mib=600),
        "inconclusive",
        "OUT OF MEMORY",
    ),
    "heap-unjudged": (lambda: java(300, collector="Shenandoah"), "inconclusive", "INCONCLUSIVE"),
    "heap-rises": (lambda: job(250, managed_heaps=[jvm(0.25, 200)]), "leak", "LEAK"),
    "heap-level": (lambda: job(100 + T, managed_heaps=[jvm(0, 1024)]), "stable", "STABLE"),
    "bounded": (lambda: job(50 + T, holders=[holder(1, bound_items=1800)]), "levelled-off", "FILLING"),
    "reserved": (lambda: job(50 + T, contents=[RESERVED]), "levelled-off", "FILLING"),
    "given-back": (lambda: job(PURGED, contents=[OUTSIDE_MALLOC]), "inconclusive", "GROWING"),
    "lasting-rise": (lambda: job(100 + T), "leak", "LEAK"),
    "each-epoch": (lambda: job(100 + np.minimum(T, 360), marks=epochs(12, 30)), "leak", "LEAK"),
    "holder-rises": (
        lambda: job(8000 + T / 20 + 40 * NOISE, holders=[holder(0.05, used_later=False)]),
        "leak",
        "LEAK",
    ),
    "garbage": (lambda: job(100 + 2 * (T % 100), contents=[GARBAGE]), "inconclusive", "GROWING"),
    "killed": (lambda: job(595, "oom-kill", limit_mib=600), "inconclusive", "OUT OF MEMORY"),
    "teeth-only": (lambda: job(np.where(T % 20 < 10, 640, 330 + T / 3)), "stable", "STABLE"),
    "copying": (lambda: job(FADING, process=FORK, holders=[DATA_SET]), "leak", "LEAK"),
    "still-rising": (
        lambda: job(1000 + 10 * np.maximum(T - 570, 0), "running"),
        "inconclusive",
        "INCONCLUSIVE",
    ),
    "stopped": (lambda: job(100 + np.minimum(T, 300)), "levelled-off", "LEVELLED OFF"),
    "level": (lambda: job(500 + NOISE), "stable", "STABLE"),
}


def importing(frames):
    return job(100 + T, "failed", seconds=T / 20, stacks=stacks(frames, 0, 28, 20) + at_line(2, 28, 30, 20))


def opening(diagnosis):
    return diagnosis.to_dict()["headline"].partition(". ")[0]


@pytest.mark.parametrize("rule", rules.RULES, ids=lambda rule: rule.name)
def test_a_rule_gives_its_verdict_and_is_missed_when_switched_off(rule, monkeypatch):
    make, verdict, words = JOBS[rule.name]
    diagnosis = make()
    assert (diagnosis.worst.rule, diagnosis.verdict, opening(diagnosis)) == (rule.name, verdict, words)
    monkeypatch.setattr(rules, "RULES", tuple(other for other in rules.RULES if other is not rule))
    without = make()
    assert (without.verdict, without.mechanism) != (verdict, diagnosis.mechanism)


@pytest.mark.parametrize(
    ("curve", "process", "holders"),
    [(FADING, FORK, []), (FADING, {}, [DATA_SET]), (4000 + 3 * np.maximum(T - 500, 0), FORK, [DATA_SET])],
    ids=["no data set is named", "nothing is copied", "a small share of the job"],
)
def test_a_fading_rise_is_a_leak_only_if_forks_copy_much_of_a_named_data_set(curve, process, holders):
    assert job(curve, process=process, holders=holders).worst.rule == "still-rising"


def test_a_module_of_the_users_may_leak_as_it_is_imported():
    assert importing((*IMPORT, Frame("train.py", 9, "<module>", in_loop=True))).verdict == "leak"


def test_three_steps_into_the_limit_are_not_cleared_of_leaking():
    diagnosis = job(200 + 130 * (T // 160), "oom-kill", limit_mib=600)
    assert (opening(diagnosis), diagnosis.verdict, diagnosis.mechanism) == (
        "OUT OF MEMORY",
        "inconclusive",
        None,
    )
    assert "in 3 like steps" in str(diagnosis)


def test_a_jump_says_from_where_and_how_fast():
    diagnosis = job(np.where(T < 594, 3100, 3100 + (T - 594) * 2100), "oom-kill", limit_mib=16_000)
    assert (diagnosis.mechanism, diagnosis.passes) == ("spike", False)
    assert "level at 3 GiB for 9m54s, then to the limit within 6 s" in str(diagnosis)


def test_a_leak_that_a_spike_finished_is_a_leak_with_a_jump():
    diagnosis = job(100 + T, "oom-kill", limit_mib=4000)
    assert (diagnosis.verdict, diagnosis.worst.jump.from_bytes) == (
        "leak",
        pytest.approx(680 * MIB, rel=0.05),
    )


@pytest.mark.parametrize(("cores", "mechanism"), [(1, "one-call"), (0.01, "spike")])
def test_a_busy_machine_does_not_turn_a_spike_into_growth(cores, mechanism):
    seen = at_line(3, 0, 300) + at_line(4, 300, 600, 1)
    diagnosis = job(100 + LATE, "oom-kill", limit_mib=400, stacks=seen, columns={"cpu_seconds": cores * T})
    assert diagnosis.mechanism == mechanism


def test_a_process_that_waits_for_those_that_grow_is_not_one_call():
    assert job(100 + T, stacks=at_line(4, 0, 600, 0.001)).verdict == "leak"


def test_a_list_that_another_line_fills_rules_one_call_out():
    kept = holder(1, sites=(Site("job.py", 3, "appended"),))
    assert job(100 + T, stacks=at_line(4, 0, 600, 1), holders=[kept]).verdict == "leak"


def test_a_loop_that_stands_at_one_line_is_not_one_call():
    seen = at_line(3, 0, 300) + at_line(4, 300, 600, 1, in_loop=True)
    assert job(100 + LATE, "oom-kill", limit_mib=400, stacks=seen).verdict == "leak"


@pytest.mark.parametrize(
    "kept",
    [holder(0.05, item_bytes=32), holder(0.05, bound_items=100), holder(0.0005)],
    ids=["a list of losses", "a bound", "too slow to matter"],
)
def test_not_every_holder_that_rises_is_a_leak(kept):
    assert job(8000 + T / 20 + 40 * NOISE, holders=[kept]).verdict == "stable"


def test_a_holder_that_is_handed_data_on_a_flat_curve_is_no_leak():
    assert job(8000, holders=[holder(1)]).verdict == "stable"


def test_a_bound_that_no_job_would_reach_is_none():
    diagnosis = job(50 + T, holders=[holder(1, bound_items=10**9)])
    assert (diagnosis.verdict, diagnosis.mechanism) == ("leak", "container")
    assert "stops at its bound" not in str(diagnosis)


def test_a_buffer_that_fills_in_the_first_epochs_is_no_leak():
    assert job(100 + np.minimum(T, 200), marks=epochs(12, 30)).verdict == "levelled-off"


def test_imports_are_start_up_because_the_stack_says_so():
    filling = 20 + 2 * np.minimum(T, 250)
    assert job(filling, stacks=stacks(IMPORT, 0, 250) + at_line(9, 250, 600)).verdict == "stable"
    assert job(filling, stacks=at_line(9, 0, 600)).verdict == "levelled-off"
    assert job(20 + T, stacks=stacks(IMPORT, 0, 600)).verdict == "leak"  # Its work is done on import.


@pytest.mark.parametrize("freed", [False, True])
def test_a_slow_exit_hides_no_leak(freed):
    curve = 100 + np.minimum(T, 450) * ((T < 500) | (not freed))
    assert job(curve, stacks=at_line(9, 0, 450, in_loop=True)).verdict == "leak"
    assert job(curve, stacks=at_line(9, 0, 600, in_loop=True)).verdict == "levelled-off"


def test_growth_after_the_last_stack_is_not_an_exit():
    assert job(100 + np.maximum(T - 420, 0), stacks=at_line(9, 0, 420)).verdict == "leak"


def test_an_earlier_phase_that_needed_more_hides_no_leak():
    assert job(np.where(T < 200, 2000, 300 + T)).verdict == "leak"


def test_what_finishing_needs():
    loop = LoopHistory(1, "tqdm", 1800, LOOKS, LOOKS)
    diagnosis = job(50 + T, "oom-kill", limit_mib=660, holders=[holder(1)], loops=[loop])
    least, most = diagnosis.to_dict()["progress"]["needed_bytes_range"]
    assert 1700 * MIB < least < 1850 * MIB < most < 2050 * MIB


@pytest.mark.parametrize(("limit_mib", "fits"), [(4000, True), (1000, False)])
def test_a_loop_that_will_finish_within_the_limit_is_given_no_time_to_it(limit_mib, fits):
    loop = LoopHistory(1, "tqdm", 1800, LOOKS, LOOKS)
    text = " ".join(
        str(job(50 + T, "running", limit_mib=limit_mib, holders=[holder(1)], loops=[loop])).split()
    )
    assert ("that is within its" in text, "it reaches its" in text) == (fits, not fits)


@pytest.mark.parametrize("spread", [0, 5, 50])
@pytest.mark.parametrize("teeth", [0, 300])
def test_the_least_visible_rate_is_one_that_shows(spread, teeth):
    curve = 1000 + spread * NOISE + teeth * (T % 50) / 50
    mib_per_second = job(curve).worst.least_visible_rate_per_second / MIB
    assert job(curve + 1.5 * mib_per_second * T).verdict == "leak"
    assert job(curve + mib_per_second / 5 * T).verdict == "stable"


@pytest.mark.parametrize("ending", ["completed", "oom-kill"])
def test_the_gpu_is_reported_under_any_verdict(ending):
    diagnosis = job(500, ending, columns={"gpu_bytes": (20 + 20 * (T // 160)) * GIB})
    assert "memory rose from 20 GiB to 80 GiB" in str(diagnosis)
    level = str(job(500, ending, columns={"gpu_bytes": 20 * GIB}))
    assert "peak 20 GiB" in level and "rose" not in level


def test_a_death_on_the_gpu_is_not_blamed_on_the_request():
    refusal = {"refusal": Refusal("CUDA out of memory", 2 * GIB)}
    diagnosis = job(500, "failed", columns={"gpu_bytes": (1000 + 100 * T) * MIB}, task=refusal)
    assert (diagnosis.verdict, diagnosis.severity, diagnosis.worst.out_of_memory) == (
        "leak",
        "critical",
        False,
    )
    assert "2 GiB at once on the GPU" in str(diagnosis) and "--mem" not in str(diagnosis)


def test_a_failure_gets_no_clean_bill():
    diagnosis = job(500, "failed", task={"exit_code": 1})
    assert (opening(diagnosis), diagnosis.severity, diagnosis.passes) == ("NO LEAK SEEN", None, True)


def test_a_jvm_that_fails_with_its_heap_full_ran_out_of_memory():
    diagnosis = job(250, "failed", managed_heaps=[jvm(0.3, 200)])
    assert (diagnosis.verdict, diagnosis.severity, diagnosis.mechanism) == ("leak", "critical", "jvm-heap")


def test_a_release_near_the_end_is_no_exit_if_the_job_works_on_as_before():
    curve, working = 100 + np.maximum(T - 200, 0) * (T < 570), at_line(9, 0, 600, in_loop=True)
    assert job(curve, stacks=working).verdict == "levelled-off"
    assert job(curve, stacks=at_line(9, 0, 570, in_loop=True)).verdict == "leak"
    assert job(100 + T * (T < 570), stacks=working).verdict == "leak"  # It never worked without growing.


@pytest.mark.parametrize("seed", range(4))
def test_a_rest_before_growth_with_ever_larger_teeth_is_not_part_of_it(seed):
    grown = np.maximum(T - 160, 0)
    copies = np.random.default_rng(seed).random(len(T)) * (T % 24 > 0)
    growth = job(np.minimum(300, 20 + 5 * T) + grown * (1 + copies)).worst.held
    assert (growth.from_start, growth.onset_seconds) == (False, pytest.approx(160, abs=30))


def test_a_slow_start_does_not_turn_a_held_up_spike_into_growth():
    curve = np.minimum(100, 10 + 2 * T) + LATE
    seen = at_line(3, 0, 300) + at_line(4, 300, 600, 1)
    assert (
        job(curve, "oom-kill", limit_mib=400, stacks=seen, columns={"cpu_seconds": T / 100}).mechanism
        == "spike"
    )


@pytest.mark.parametrize(("cores", "verdict"), [(1, "levelled-off"), (0.02, "stable")])
def test_one_allocation_that_a_busy_machine_drew_out_is_no_growth(cores, verdict):
    seen = at_line(3, 0, 100) + at_line(4, 100, 160, 5) + at_line(5, 160, 600)
    curve = 100 + 5 * np.clip(T - 100, 0, 60)
    assert job(curve, stacks=seen, columns={"cpu_seconds": cores * T}).verdict == verdict


@pytest.mark.parametrize(("ending", "verdict"), [("completed", "inconclusive"), ("oom-kill", "leak")])
def test_what_an_allocator_keeps_and_partly_purges_is_no_leak_unless_it_kills(ending, verdict):
    diagnosis = job(PURGED, ending, contents=[OUTSIDE_MALLOC])
    assert (diagnosis.verdict, diagnosis.mechanism) == (verdict, "allocator-retention")
    assert [advice.recipe for advice in diagnosis.worst.advice] == ["private-allocator"]


def test_a_refused_request_is_not_put_at_the_line_last_seen():
    diagnosis = job(
        500, "failed", task={"refusal": Refusal("MemoryError", 298 * GIB)}, stacks=at_line(3, 0, 600)
    )
    assert "job.py:3" not in str(diagnosis)


def test_one_call_that_failed_is_given_advice():
    diagnosis = job(
        100 + LATE, "failed", task={"signal": 9}, stacks=at_line(3, 0, 300) + at_line(4, 300, 600, 1)
    )
    assert "give the call at job.py:4 less data" in diagnosis.worst.advice[0].text


def test_a_job_that_levelled_off_is_not_told_to_stop_adding():
    kept = holder(1, used_later=False)
    kept = replace(
        kept, series={name: tuple(np.minimum(each, each[7])) for name, each in kept.series.items()}
    )
    node = job(100 + np.minimum(T, 300), holders=[kept]).worst
    assert (node.findings[0].holders[0].path, node.advice) == ("kept", ())


def test_an_array_that_was_made_at_its_full_size_is_no_leak_and_needs_no_more_once_full():
    used = np.multiply(LOOKS, MIB)
    chain = replace(holder(1), series={"anon": tuple(used), "unfilled": tuple(600 * MIB - used)})
    diagnosis = job(50 + T, holders=[chain])
    assert (diagnosis.verdict, diagnosis.mechanism) == ("levelled-off", "bounded-buffer")
    assert diagnosis.worst.required_bytes == pytest.approx(650 * MIB, rel=0.01)


@pytest.mark.parametrize("phase", [0.0, 0.2, 0.4, 0.6, 0.8])
def test_ever_larger_teeth_after_a_slow_start_are_no_leak_wherever_the_samples_fall(phase):
    seconds = np.arange(phase, 52.5, 1.0)
    starts = np.array([30.4, 31.9, 34.6, 40.0, 50.0, 51.8])
    since = seconds - starts[np.maximum(starts.searchsorted(seconds) - 1, 0)]
    assert job(np.where(since < 0, 9 + 6 * seconds, 193 + 44 * since), seconds=seconds).verdict != "leak"


@pytest.mark.parametrize("seconds", [39, 40, 41])
def test_a_climb_that_gives_back_a_third_only_twice_is_a_leak(seconds):
    t = np.arange(0.25, seconds, 0.5)
    assert job(10 + 24 * (t // 1 - 5 * (t // 15.3)), seconds=t).verdict == "leak"


def test_small_items_that_come_to_much_are_a_leak_beneath_a_noisy_curve():
    names = holder(0.5, item_bytes=32, used_later=False)
    assert job(8000 + T / 2 + 400 * NOISE, holders=[names]).worst.rule == "holder-rises"


def test_a_list_that_is_made_anew_did_not_keep_growing():
    grown = holder(0.05, used_later=False)
    shares = [1] * (len(grown.times_s) - 4) + [0.5, 0.05, 0.5, 1.1]
    anew = replace(
        grown, series={name: tuple(np.multiply(each, shares)) for name, each in grown.series.items()}
    )
    assert job(8000 + T / 20 + 40 * NOISE, holders=[anew]).verdict != "leak"


def test_an_object_whose_bounded_buffer_grows_is_no_leak():
    queue = replace(holder(0.05, used_later=False), path="queue")
    buffer = replace(holder(0.05, bound_items=100), path="queue._buffer")
    curve = 8000 + T / 20 + 40 * NOISE
    assert [job(curve, holders=each).verdict == "leak" for each in ([queue], [queue, buffer])] == [
        True,
        False,
    ]


def test_a_jump_after_the_last_sample_starts_from_that_sample():
    assert job(10 + T / 2, "oom-kill", limit_mib=32_000).worst.held.jump.from_bytes == 310 * MIB


def test_a_job_that_was_not_read_is_not_told_that_nothing_was_found():
    assert "was not found" not in str(job(100 + T, "oom-kill", limit_mib=700))
