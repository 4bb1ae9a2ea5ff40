"""What is made of the looks at a job that grows by 1 MB a second."""

from dataclasses import replace

import pandas as pd
import pytest

import jobmem
from jobmem_analysis.decision.causes import explain
from jobmem_analysis.evidence.forecast import with_need
from jobmem_analysis.evidence.holders.bounds import by_its_length
from jobmem_analysis.evidence.holders.largest import largest
from jobmem_analysis.evidence.holders.progress import progress
from jobmem_analysis.model.diagnosis import Finding, Group, Grower
from jobmem_analysis.model.growth import Episode, Growth
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.contents import Contents, Portion, Trail
from jobmem_analysis.model.inspection.holders import HeapSearch, HolderHistory, LoopHistory, Progress, Site
from jobmem_analysis.model.inspection.stacks import Frame, Stack, StackSample
from jobmem_analysis.model.run import Track
from jobmem_analysis.reports.wording.holders import holder_lines
from jobmem_analysis.reports.wording.stacks import stack_statements
from tests.support import scenes

MB = 1e6
TIMES = (10, 20, 30, 40, 50)
GROWTH = Growth("leak", end_seconds=60, onset_seconds=0, rate_per_second=MB, shape="steady")
JOB = pd.DataFrame(
    {
        "anon_bytes": [0, 45 * MB, 60 * MB],
        "time_s": [0, 45, 60],
        "processes": [1, 23.5, 31],
        "held_bytes": [0, 200 * MB, 9 * MB],
    }
)
SITE = Site("train.py", 7, "appended")
LIBRARY = {"origin": "library", "reachable": False}


def rising(per_second):
    return [time * per_second for time in TIMES]


def held(path="rows", pid=1, **given):
    series = {name: tuple(given.pop(name)) for name in list(given) if type(given[name]) is list}
    return HolderHistory(
        pid, path, "list", TIMES, series, **{"item_type": "ndarray", "sites": (SITE,)} | given
    )


def track(*holders, searches=None, **rest):
    pids = {holder.pid for holder in holders} or {1}
    searches = searches or tuple(HeapSearch(pid, TIMES, finished=True) for pid in pids)
    return Track.of(JOB, inspection=Inspection(holders=holders, searches=searches, **rest))


def group(pids=(1,), role="main", **rest):
    growers = tuple(Grower(pid, "python", role, None, MB / len(pids)) for pid in pids)
    return Group(role, "python", growers, MB, 1.0, **rest)


def found(*holders, resource="anon", of=None, growth=GROWTH, **rest):
    groups = (of or group(),)
    explanation = explain(track(*holders, **rest), resource, growth, groups)
    return Finding(resource, growth, None, None, groups, explanation=explanation)


def paths(finding):
    return [holder.path for holder in finding.holders]


def test_a_loops_iterator_is_no_second_holder():
    halves = (held(path, anon=rising(MB / 2)) for path in ("<list_iterator>[*]", "book.pages[*]"))
    assert paths(found(*halves)) == ["book.pages[*]"]


def test_a_container_that_grows_with_the_job_is_named():
    used = {"used_later": True, "used_at": Site("train.py", 12, "used")}
    finding = found(held(anon=rising(0.97 * MB), items=rising(10), **used))
    assert holder_lines(finding) == [
        "rows, a list of ndarrays, +600 items/min, 97% of the growth",
        "appended at train.py:7; used at train.py:12",
    ]
    assert [(each.path, each.file, each.line) for each in finding.holders] == [("rows", "train.py", 7)]


def test_one_worker_speaks_for_its_group():
    finding = found(held(pid=3, anon=rising(MB / 4), items=rising(1)), of=group((2, 3, 4, 5), "worker"))
    assert holder_lines(finding)[0].endswith("+60 items/min in each worker, 100% of the growth")


def test_one_odd_reading_does_not_hide_a_list_that_grew():
    times, items = tuple(range(5, 60, 8)), (500, 4_900, 9_300, 40, 18_200, 22_600, 27_000)
    rows = replace(held(), times_s=times, series={"items": items, "anon": tuple(1800 * n for n in items)})
    (holder,) = found(rows, searches=(HeapSearch(1, times, finished=True),)).holders
    assert (holder.path, holder.items_per_second) == ("rows", pytest.approx(552, rel=0.01))


def test_several_lesser_holders_are_named_together():
    assert paths(found(held("a", anon=rising(0.2 * MB)), held("b", anon=rising(0.25 * MB)))) == ["b", "a"]


@pytest.mark.parametrize(("inner_share", "named"), [(0.9, "model.rows"), (0.2, "model")])
def test_of_an_object_and_its_part_only_one_is_named(inner_share, named):
    finding = found(held("model", anon=rising(MB)), held("model.rows", anon=rising(inner_share * MB)))
    assert paths(finding) == [named]


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param(rising(0.05 * MB), id="too small"),
        pytest.param(rising(50 * MB), id="far more than was measured"),
        pytest.param([0, 0, 40 * MB, 40 * MB, 40 * MB], id="one step"),
        pytest.param([0, 20 * MB, 40 * MB, 40 * MB, 40 * MB], id="it had stopped"),
        pytest.param([0, 18 * MB, 6 * MB, 28 * MB, 48 * MB], id="ever larger teeth"),
        pytest.param([0, 80 * MB, 10 * MB, 90 * MB, 40 * MB], id="a sawtooth"),
    ],
)
def test_a_bystander_is_not_blamed(sizes):
    finding = found(held(anon=sizes, items=[size / MB for size in sizes]))
    assert (paths(finding), finding.explanation.gap) == ([], "nothing-grew")


def test_an_owner_that_goes_by_another_path_is_not_named_beside_its_container():
    finding = found(held("loader", anon=rising(MB)), held("<Pages>.rows", anon=rising(MB), items=rising(1)))
    assert paths(finding) == ["<Pages>.rows"]


def test_a_noisy_size_is_believed_if_the_length_rose_steadily():
    assert paths(found(held(anon=[10 * MB, 35 * MB, 20 * MB, 55 * MB, 45 * MB], items=rising(100)))) == [
        "rows"
    ]


def test_a_holder_that_was_released_is_named_under_another_verdict():
    growth = replace(
        GROWTH, verdict="levelled-off", rate_per_second=MB, episodes=(Episode(5, 42, 37 * MB, True, 37),)
    )
    (holder,) = found(held(anon=[*rising(MB)[:4], 0], items=[1, 2, 3, 4, 0]), growth=growth).holders
    assert (holder.released, holder.size_bytes) == (True, 40 * MB)


@pytest.mark.parametrize(
    "holder",
    [
        held(anon=rising(MB), items=rising(2), bound_items=300),
        held(anon=rising(MB), unfilled=[150 * MB - size for size in rising(MB)]),
    ],
)
def test_a_bound_gives_the_size_when_full(holder):
    finding = found(holder)
    assert (finding.explanation.mechanism, finding.holders[0].bound_bytes) == ("bounded-buffer", 150 * MB)
    assert "33% full" in holder_lines(finding)[-1]


def test_two_possible_lines_are_both_shown_and_neither_is_chosen():
    finding = found(held(sites=(SITE, replace(SITE, line=9)), anon=rising(MB)))
    assert holder_lines(finding)[1] == "appended at train.py:7, or appended at train.py:9"
    assert finding.holders[0].line is None


def test_a_librarys_container_gets_the_users_call():
    frames = (Frame("job.py", 22, "<module>"), Frame("fit/loop.py", 5, "run", "library", "fit"))
    stacks = (
        StackSample(1, 50, 1, frames, readings=40),
        StackSample(2, 3, 1, (Frame("job.py", 9, "f"),), 90),
    )
    (holder,) = found(held(anon=rising(MB), package="fit", **LIBRARY), stacks=stacks).holders
    assert (holder.file, holder.line) == ("job.py", 22)


def test_the_call_that_keeps_memory_is_preferred_to_the_one_that_takes_longest():
    def call(line, readings, grown_bytes):
        frames = (Frame("job.py", line, "<module>"), Frame("plot/page.py", 5, "run", "library", "plot"))
        return StackSample(1, 50, 1, frames, readings, grown_bytes=grown_bytes)

    stacks = (call(8, 10, 40 * MB), call(9, 90, -MB))
    assert found(held(anon=rising(MB), package="plot", **LIBRARY), stacks=stacks).holders[0].line == 8


def test_no_line_is_blamed_alone_where_memory_grew_during_two_calls():
    def call(line, grown_bytes):
        frames = (Frame("job.py", line, "<module>"), Frame("plot/page.py", 5, "run", "library", "plot"))
        return StackSample(1, 50, 1, frames, 10, grown_bytes=grown_bytes)

    stacks = (call(9, 95 * MB), call(8, 5 * MB))
    (holder,) = found(held(anon=rising(MB), package="plot", **LIBRARY), stacks=stacks).holders
    assert holder.line is None and [call.line for call in holder.history.possible_calls] == [8, 9]


def test_futures_in_the_client_are_named_for_the_workers_growth():
    futures = held("futures", items=rising(1), item_type="Future", item_package="distributed")
    store = held("worker.data", pid=2, anon=rising(MB), **LIBRARY)
    (holder,) = found(futures, store, of=group((2,), "worker")).holders
    assert (holder.path, holder.evidence) == ("futures", "remote")


@pytest.mark.parametrize(
    ("items", "share", "named"), [(rising(2), 1, ["rows"]), (rising(2), 0, []), ([0, 0, 0, 9, 90], 1, [])]
)
def test_only_handles_that_keep_step_are_blamed_for_memory_that_cannot_be_seen(items, share, named):
    assert paths(found(held(anon=rising(200), items=items, handles=[share * n for n in items]))) == named


def test_of_the_tensors_that_lead_into_a_graph_the_one_fed_back_is_named():
    finding = found(held("loss", sites=(), graph=rising(51)), held("hidden", graph=rising(50)))
    assert (finding.explanation.mechanism, paths(finding)) == ("autograd-graph", ["hidden"])


def test_a_graph_is_not_blamed_for_growth_in_another_process():
    assert not found(held(graph=rising(50)), of=group((2,), "worker")).holders


def test_multiplying_workers_are_put_down_to_what_keeps_them_and_where_they_start():
    search = HeapSearch(1, TIMES, process_starts=(Site("train.py", 3, "started"),))
    pools = held("pools", processes=rising(0.5), items=rising(0.25))
    finding = found(pools, of=group((5, 6), "worker", multiplying=True), searches=(search,))
    assert (paths(finding), holder_lines(finding)[-1]) == (["pools"], "children are started at train.py:3")
    assert not holder_lines(finding, earlier=[finding])


def test_copy_on_write_names_the_large_container():
    rows = held("data.rows", items=[700_000] * 5, anon=[100 * MB] * 5)
    finding = found(rows, of=group(role="worker", copy_on_write=True))
    assert (finding.explanation.mechanism, paths(finding)) == ("copy-on-write", ["data.rows"])


def test_on_a_gpu_only_its_tensors_count():
    holders = held("on_host", anon=rising(MB)), held("on_device", gpu=rising(MB))
    assert paths(found(*holders, resource="gpu")) == ["on_device"]


@pytest.mark.parametrize(
    ("search", "words"),
    [(HeapSearch(1, TIMES[:2]), "read three times"), (HeapSearch(1, TIMES), "had not got through")],
)
def test_silence_is_explained(search, words):
    assert words in holder_lines(found(searches=(search,)))[0]


def test_the_largest_objects_are_those_at_the_last_look_before_the_peak():
    holders = (
        held("early", anon=[90 * MB, 0, 0, 0, 0]),
        held("points", anon=[80 * MB] * 5),
        held("points", pid=2, anon=[80 * MB] * 5),
        held("small", anon=[MB] * 5),
        held("rows", anon=rising(MB)),
    )
    sizes = [(each.path, each.size_bytes) for each in largest(track(*holders))]
    assert sizes == [("points", 80 * MB), ("rows", 40 * MB)]


def test_no_object_is_said_to_be_larger_than_the_peak():
    peak_bytes = track().job["held_bytes"].max()
    (found,) = largest(track(held("graph", anon=[1.15 * peak_bytes] * 5)))
    assert found.size_bytes == peak_bytes


def loop(done, total, depth):
    return LoopHistory(1, "range", total, TIMES, tuple(done), site=SITE, depth=depth)


@pytest.mark.parametrize(
    ("epochs", "steps", "expected"),
    [
        ([0, 1, 2, 3, 4], [5, 9, 2, 7, 1], (41, 200, False)),
        ([0, 0, 0, 0, 0], [1, 3, 5, 7, 9], (9, 10, True)),
        ([0, 0, 0, 1, 1], [3, 6, 9, 2, 5], (15, 200, False)),
    ],
)
def test_progress_is_that_of_the_outermost_loop_that_kept_going(epochs, steps, expected):
    made = progress(track(loops=(loop(steps, 10, 1), loop(epochs, 20, 0))), GROWTH)
    assert (made and (made.done, made.total, made.nested)) == expected


@pytest.mark.parametrize(("entries", "path"), [(rising(2), "cache"), ([100] * 5, "cache[*][2]")])
def test_the_parts_of_items_are_named_only_if_the_container_does_not_gain_items(entries, path):
    cache = held("cache", anon=rising(MB), items=entries)
    assert paths(found(cache, held("cache[*][2]", anon=rising(0.99 * MB), items=rising(600)))) == [path]


def test_a_look_that_landed_in_the_exit_is_no_release():
    emptied = held(anon=[*rising(MB)[:4], 0], items=[1, 2, 3, 4, 0])
    assert not found(emptied).holders[0].released
    stopped = replace(GROWTH, verdict="levelled-off", until_seconds=42, end_seconds=48)
    assert not found(emptied, growth=stopped).holders[0].released


def test_looks_from_before_the_growth_do_not_clear_every_object():
    finding = found(held(anon=[0, 0, 0, 0, MB]), growth=replace(GROWTH, onset_seconds=35))
    assert finding.explanation.gap == "few-looks"


def test_a_cells_line_is_spelled_out():
    kept = held(anon=rising(MB), sites=(Site("notebook cell 3", 2, "appended"),))
    assert holder_lines(found(kept))[1] == "appended at notebook cell 3, line 2"


@pytest.mark.parametrize(
    ("node", "new", "trail", "named"),
    [
        ("Node", "Node", (), ["tree"]),
        ("Node", "Row", (), []),
        ("dict", "dict", ("dict", "dict", "dict"), ["tree"]),
        ("dict", "dict", ("dict", "list"), []),
    ],
)
def test_a_tree_is_named_only_if_the_new_memory_is_made_of_its_nodes(node, new, trail, named):
    tree = replace(held("tree", anon=[MB] * 5, nested=[1] * 5), type=node)
    cursor = replace(held("cursor", anon=[MB] * 5, nested=[1, 0, 1, 0, 1]), type=node)
    types, trails = (Portion(new, 1e5, 30 * MB),), (Trail("python", 1.0, trail),)
    census = Contents(50, 1, 10, 40 * MB, 40 * MB, types=types, trails=trails, in_python=True)
    finding = found(tree, cursor, contents=(census,))
    assert paths(finding) == named
    assert ("a large tree or chain" in holder_lines(finding)[0]) == bool(named)


def test_a_holder_never_grows_faster_than_its_process_nor_has_a_bound_to_match():
    (holder,) = found(held(anon=rising(2 * MB), items=rising(1), bound_items=100)).holders
    assert (holder.amount_per_second, holder.bound_bytes) == pytest.approx((MB, 100 * MB))


def test_a_list_that_is_swapped_out_for_a_moment_is_still_named():
    rows = held(anon=[10 * MB, 20 * MB, 0, 40 * MB, 50 * MB], items=[10, 20, 0, 40, 50])
    assert paths(found(rows)) == ["rows"]


def test_a_cache_that_lists_the_same_items_again_is_not_named():
    both = (held(path, anon=rising(MB), items=rising(1), **LIBRARY) for path in ("s.cached", "s.trials"))
    assert paths(found(*both)) == ["s.trials"]


def test_sizes_that_swing_by_chance_follow_the_length():
    rows = held(anon=[10 * MB, 35 * MB, 30 * MB, 15 * MB, 50 * MB], items=rising(1))
    assert by_its_length(rows).series["anon"] == tuple(rising(MB))


@pytest.mark.parametrize(
    ("function", "mechanism"),
    [
        ("Dispatcher.compile", "recompilation"),
        ("compile_wrapper", "container"),
        ("run_compiled", "container"),
    ],
)
def test_growth_under_any_librarys_compiler_is_recompilation(function, mechanism):
    frames = (Frame("job.py", 30, "step"), Frame("any/core.py", 1, function, "library", "any"))
    stacks = tuple(StackSample(time, time + 9, 1, frames, 9, grown_bytes=10 * MB) for time in TIMES)
    finding = found(held("any.modules", anon=rising(MB), **LIBRARY), stacks=stacks)
    assert finding.explanation.mechanism == mechanism
    assert ("job.py:30 compiled" in holder_lines(finding)[-1]) == (mechanism == "recompilation")
    assert holder_lines(finding)[0].startswith("any.modules")


@pytest.mark.parametrize(("verb", "peak_bytes"), [("used", 200 * MB), ("joined", 400 * MB)])
def test_finishing_needs_the_steps_left_and_room_to_join_the_items(verb, peak_bytes):
    rows = found(held(anon=[*rising(MB)[:-1], 60 * MB], used_at=Site("train.py", 9, verb))).holders
    growth = replace(GROWTH, amount=60 * MB, level=60 * MB, rate_range=(MB, MB))
    steps = Progress(60, 200, per_second=1.0, time_s=60, bytes_per_step=MB)
    assert peak_bytes <= with_need(steps, growth, holders=rows).needed_bytes_range[1] <= 1.3 * peak_bytes


def test_a_list_is_named_though_its_items_were_described_when_it_had_only_one():
    parts = held("snapshots[0][*]", anon=rising(MB))
    assert paths(found(held("snapshots", anon=rising(MB), items=rising(0.1)), parts)) == ["snapshots"]


def test_containers_that_go_by_one_path_are_one_holder():
    parts = (held("nlp.vocab", anon=rising(share * MB), items=rising(1)) for share in (0.5, 0.2))
    assert holder_lines(found(*parts))[::2] == [
        "nlp.vocab, which leads to 2 lists of ndarrays, +120 items/min, 70% of the growth"
    ]


@pytest.mark.parametrize(("share", "named"), [(1.0, ["ax._all"]), (0.5, ["ax._all", "ax._hovered"])])
def test_items_that_an_object_lists_twice_are_counted_once(share, named):
    given = {"origin": "library", "owner": "ax", "anon": rising(share * MB), "items": rising(3)}
    assert paths(found(held("ax._all", **given), held("ax._hovered", **given))) == named


def test_a_queue_is_not_called_by_the_container_inside_it():
    assert held("waiting", queue_type="SimpleQueue").description == "a SimpleQueue of ndarrays"
    assert held("waiting.queue", queue_type="Queue").description == "a list of ndarrays"


def test_what_the_job_was_doing_is_not_given_beside_the_calls_that_fill_the_holder():
    node = jobmem.diagnose(scenes.leak()).worst
    doing = Stack("growth", 1, (Frame("train.py", 24, "save"),))

    def labels(*put_at):
        finding = found(held(anon=rising(MB), origin="library", sites=(), put_at=put_at))
        return [label for label, _ in stack_statements(replace(node, findings=(finding,), stacks=(doing,)))]

    assert labels() == labels(SITE, replace(SITE, line=8)) == []


def test_a_container_that_is_hidden_in_an_object_goes_by_that_objects_class():
    assert held("nlp.vocab", outer_type="Vocab").description == "a Vocab with a list of ndarrays inside"
