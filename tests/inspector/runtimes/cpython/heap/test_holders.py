"""Each shape of leak, in a real process of each Python: the path, the type, the size and the line."""

import textwrap

import pytest

from tests.inspector.runtimes.cpython.heap.jobs import lines, run
from tests.support.pythons import every_python

# Three like leaks run in one process.
DRIVER = """
import collections, functools, heapq, io, itertools, os, queue, sys, threading
def blob(): return os.urandom(10_000)
{definitions}
for _ in range(3):
    for _ in range(60):
        first(); second(); third()
    look()
"""
TRIOS = {
    "globals": (
        """
        rows, table, unique = [], {}, set()
        def first():
            rows.append(blob())  # 1
        def second():
            table[len(table) if rows else -1] = blob()  # 2
        def third():
            unique.add(blob())  # 3
        """,
        [("rows", "list"), ("table", "dict"), ("unique", "set")],
    ),
    "attributes": (
        """
        class Step:
            __slots__ = ("results", "unset")
            def __init__(self):
                self.results = collections.deque()
                self.results.append(None)
            def __call__(self):
                keep = self.results
                keep.append(blob())  # 1
        class Other:
            def __init__(self): self.results = []
            def __call__(self): self.results.append(0)
        class Registry:
            everything = []
            @classmethod
            def note(cls):
                cls.everything.append(blob())  # 2
        class State:
            log = b""
        pipeline, state = [Other(), Step()], State()
        def first(): pipeline[1]()
        second = Registry.note
        def third():
            state.log += blob()  # 3
        """,
        [("pipeline[1].results", "deque"), ("Registry.everything", "list"), ("state.log", "bytes")],
    ),
    "functions": (
        """
        def make():
            kept = []
            def inner():
                kept.append(blob())  # 1
            return inner
        first = make()
        def second(memo=[]):
            memo.extend([blob()])  # 2
        def stream():
            history = []
            while True:
                history += [blob()]  # 3
                yield
        steps = stream()
        def third(): next(steps)
        """,
        [("first.kept", "list"), ("second.memo", "list"), ("steps.history", "list")],
    ),
    "caches": (
        """
        @functools.lru_cache(maxsize=None)  # 1
        def load(key): return blob()
        def first(keys=itertools.count()): load(next(keys))
        batches = iter(blob, None)
        batches = itertools.cycle(batches)  # 2
        def second(): next(batches)
        backlog = queue.Queue()
        def third():
            backlog.put(blob())  # 3
        """,
        [("load", "lru_cache"), ("batches", "cycle"), ("backlog.queue", "deque")],
    ),
    "nested": (
        """
        metrics = {"loss": [], "speed": []}
        by_user = {f"user{n}": [] for n in range(20)}
        slots = [None] * 200
        def first():
            metrics["speed"].append(1.0)
            metrics["loss"].append(blob())  # 1
        def second(turns=itertools.count()):
            by_user[f"user{next(turns) % 20}"].append(blob())  # 2
        def third(turns=itertools.count()):
            slots[next(turns)] = blob()  # 3
        """,
        [("metrics[*]", "list"), ("by_user[*]", "list"), ("slots", "list")],
    ),
    "hidden": (
        """
        state, output, fields = threading.local(), io.BytesIO(), collections.OrderedDict()
        state.rows = []
        def first():
            state.rows.append(blob())  # 1
        def second():
            output.write(blob())  # 2
        def third():
            fields[len(fields)] = blob()  # 3
        """,
        [("state.rows", "list"), ("output", "BytesIO"), ("fields", "OrderedDict")],
    ),
    "indirect": (
        """
        failures, results, best = [], [], []
        def decode():
            image = blob()
            raise ValueError
        def first():
            try:
                decode()
            except ValueError as error:
                if not sys.argv:
                    failures.append(str(error))
                failures.append(error)  # 1
        def record(value, into):
            into.append(value)  # 2
        def second(): record(blob(), results)
        def third():
            heapq.heappush(best, blob())  # 3
        """,
        [("failures", "list"), ("results", "list"), ("best", "list")],
    ),
}


@every_python
@pytest.mark.parametrize("trio", TRIOS)
def test_the_holder_and_its_line_are_found(tmp_path, release, trio):
    definitions, expected = TRIOS[trio]
    result = run(tmp_path, DRIVER.format(definitions=textwrap.dedent(definitions)), release)
    growers = result.growers()
    assert set(growers) == {path for path, _ in expected}
    for number, (path, kind) in enumerate(expected, 1):
        grower = growers[path]
        assert (grower.type, grower.origin) == (kind, "user")
        assert [(site.file, site.line) for site in grower.sites] == [("job.py", result.line(number))]
        sizes = grower.series["anon"]
        assert sizes[-1] - sizes[0] == pytest.approx(120 * 10_000, rel=0.2)


@every_python
def test_a_local_of_another_thread_in_a_forked_worker(tmp_path, release):
    source = """
        import os, threading
        def work():
            kept = []
            for _ in range(3):
                kept.append(os.urandom(200_000))  # here
                look()
        if not os.fork():
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
            os._exit(0)
        os.wait()
    """
    result = run(tmp_path, source, release)
    assert lines(result.growers()["kept"]) == [result.line("here")]


@every_python
def test_a_waiting_coroutine_a_context_variable_and_a_comprehension(tmp_path, release):
    source = """
        import asyncio, contextvars, os
        seen = contextvars.ContextVar("seen")
        seen.set([])
        async def crawl(turn):
            pages = []
            while True:
                pages.append(os.urandom(200_000))  # pages
                await turn.wait()
                turn.clear()
        async def step(turn):
            turn.set()
            await asyncio.sleep(0)
            seen.get().append(os.urandom(200_000))  # seen
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        turn = asyncio.Event()
        loop.create_task(crawl(turn))
        def predict():
            loop.run_until_complete(step(turn))
            look()
            return os.urandom(200_000)
        results = [predict() for _ in range(5)]  # results
        os._exit(0)
    """
    result = run(tmp_path, source, release)
    expected = {name: [result.line(name)] for name in ("pages", "seen", "results")}
    assert {path: lines(each) for path, each in result.growers().items()} == expected


def test_a_local_of_a_greenlet_that_is_switched_out(tmp_path):
    source = """
        import greenlet, os
        def work():
            kept = []
            while True:
                kept.append(os.urandom(200_000))  # here
                pause()
        def pause():
            greenlet.getcurrent().parent.switch()
        worker = greenlet.greenlet(work)
        for _ in range(3):
            worker.switch()
            look()
    """
    result = run(tmp_path, source)
    assert lines(result.growers()["kept"]) == [result.line("here")]


def test_a_holder_is_not_lost_when_the_method_that_led_to_it_returns(tmp_path):
    source = """
        import ctypes, os
        class Dataset:
            def __init__(self):
                self.results = []
            def fetch(self):
                look()
        only_in_c = ctypes.py_object(Dataset())
        address = id(only_in_c.value)
        ctypes.pythonapi.Py_IncRef(only_in_c)
        del only_in_c
        for step in range(8):
            ctypes.cast(address, ctypes.py_object).value.results.append(os.urandom(200_000))
            ctypes.cast(address, ctypes.py_object).value.fetch() if step % 3 < 2 else look()
    """
    assert len(run(tmp_path, source).growers()["<Dataset>.results"].times_s) == 8


LIBRARY = {
    "site-packages/tiles/__init__.py": "",
    "site-packages/tiles/store.py": """
        import os
        _cache = {}
        def fetch(key):
            _cache[key] = os.urandom(500_000)
        def score(each):
            outputs = []
            for _ in range(3):
                outputs.append(os.urandom(500_000))
                each()
    """,
}


def test_a_library_global_in_a_spawned_worker(tmp_path):
    source = """
        import multiprocessing, sys
        sys.path.append(sys.path[0] + "/site-packages")
        def work():
            from tiles import store
            for key in range(60):
                store.fetch(key)
                if key % 10 == 0:
                    look()
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
    """
    result = run(tmp_path, source, files=LIBRARY)
    cache = result.growers()["tiles.store._cache"]
    assert [(site.file, site.line, site.verb) for site in cache.sites] == [("tiles/store.py", 5, "stored")]
    assert (cache.origin, cache.package, cache.reachable, cache.used_later) == (
        "library",
        "tiles",
        False,
        None,
    )
    assert result.inspection.searches[0].finished


def test_a_local_of_a_library_comes_with_the_users_call(tmp_path):
    source = """
        import sys
        sys.path.append(sys.path[0] + "/site-packages")
        from tiles import store
        store.score(look)  # here
    """
    result = run(tmp_path, source, files=LIBRARY)
    call = result.growers()["score().outputs"].call
    assert (call.file, call.line) == ("job.py", result.line("here"))


def test_a_huge_container_is_sampled_and_what_its_items_share_counts_once(tmp_path):
    source = """
        class Row:
            def __init__(self, number, config):
                self.text, self.config = str(number).zfill(200), config
        import types
        rows = [Row(0, types.SimpleNamespace(weights=b"x" * 50_000_000))]
        for _ in range(3):
            rows += [Row(number, rows[0].config) for number in range(50_000)]
            look()
    """
    sizes = run(tmp_path, source).growers()["rows"].series["anon"]
    assert 250 < (sizes[-1] - sizes[0]) / 100_000 < 500


def test_items_too_large_to_walk_in_full_are_measured_from_a_few(tmp_path):
    source = """
        def model(size=100_000):
            return [[[[None] * 3 for _ in range(30)] for _ in range(10)], [[[[[b"x" * size]]]]]]
        models = []
        for _ in range(4):
            models += [model() for _ in range(20)]
            look()
    """
    sizes = run(tmp_path, source).holder("models").series["anon"]
    assert sizes[-1] == pytest.approx(80 * 1.3e5, rel=0.1)


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    source = """
        import io, os, numpy as np, pandas as pd, pyarrow as pa
        def main(windows):
            previews, frames = [], []
            for _ in range(3):
                if not windows:
                    previews.append(np.ones(100_000)[:4].copy())
                previews.append(np.ones(1_000_000)[:4])  # previews
                whole = windows[0].base
                windows += [whole[:4] for _ in range(500)]
                del whole
                frames += [pd.DataFrame({"a": np.ones(100_000), "b": np.arange(100_000)}) for _ in range(5)]
                look()
        main([np.ones(10_000_000)[:4]])
        table, replay = pd.DataFrame({"a": [0.0]}), np.zeros(10_000_000)
        for step in range(3):
            table = pd.concat([table, pd.DataFrame({"a": np.ones(100_000)})], ignore_index=True)  # table
            replay[step * 2_000_000 : (step + 1) * 2_000_000] = 1  # replay
            look()
        stored = pd.DataFrame(np.random.rand(50_000, 4), columns=list("abcd")).to_parquet()
        read, batches, texts = [], [], []
        for step in range(3):
            read.append(pd.read_parquet(io.BytesIO(stored)))
            batches.append(pa.table({"a": list(range(200_000))}))
            texts.append(pd.DataFrame({"a": ["x" * 100] * 16_000}, dtype="string[pyarrow]"))
            look()
        os._exit(0)
    """
    return run(tmp_path_factory.mktemp("arrays"), source)


def test_views_are_charged_for_the_arrays_that_they_pin_and_only_once(arrays):
    previews = arrays.holder("previews")
    assert (previews.series["views"][:3], lines(previews)) == ((1, 2, 3), [arrays.line("previews")])
    assert previews.series["anon"][2] == pytest.approx(3 * 8e6, rel=0.01)
    assert max(arrays.holder("windows").series["anon"]) == pytest.approx(8e7, rel=0.05)


def test_a_holder_that_is_gone_falls_to_zero(arrays):
    assert arrays.holder("frames").series["anon"][2:] == (pytest.approx(24e6, rel=0.05), 0, 0, 0)


def test_a_data_frame_that_grows_is_named_and_not_its_inner_blocks(arrays):
    assert lines(arrays.holder("table")) == [arrays.line("table")]
    assert not [each.path for each in arrays.inspection.holders if each.path.startswith("table.")]


def test_an_array_counts_only_as_far_as_it_is_filled(arrays):
    replay = arrays.holder("replay")
    assert replay.series["anon"][:3] == pytest.approx((16e6, 32e6, 48e6), abs=5e6)
    assert replay.series["anon"][2] + replay.series["unfilled"][2] == pytest.approx(8e7, rel=0.01)


@pytest.mark.parametrize("path", ["read", "batches", "texts"])
def test_arrows_buffers_are_sized(arrays, path):
    assert arrays.holder(path).series["anon"][-1] == pytest.approx(3 * 1.6e6, rel=0.15)


def test_a_buffer_counts_in_full_though_its_start_was_met_first(tmp_path):
    source = """
        import os, numpy as np, pyarrow as pa
        rows = [[[[np.ones(1_000_000)]]]]
        start = pa.foreign_buffer(rows[0][0][0][0].ctypes.data, 1000)
        look()
        os._exit(0)
    """
    assert run(tmp_path, source).holder("rows").series["anon"] == pytest.approx([8e6], rel=0.01)


def test_files_threads_and_children_are_counted_and_traced_to_their_lines(tmp_path):
    source = """
        import gc, subprocess, threading
        logs, helpers, children, done = [], [], [], threading.Event()
        gc.disable()  # collector
        for _ in range(4):
            logs.append(open(__file__))
            helpers.append(threading.Thread(target=done.wait))  # threads
            helpers[-1].start()
            children.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))  # children
            look()
        done.set()
    """
    result = run(tmp_path, source)
    assert result.growers("files", 2)["logs"].series["files"] == (1, 2, 3, 4)
    assert list(result.growers("threads", 2)) == ["helpers"]
    assert list(result.growers("processes", 2)) == ["children"]
    (search,) = result.inspection.searches
    found = [site.line for site in (*search.thread_starts, *search.process_starts, *search.collector_stops)]
    assert found == [result.line(marker) for marker in ("threads", "children", "collector")]


def test_a_threshold_of_zero_is_traced_as_switching_the_collector_off(tmp_path):
    source = """
        import gc
        gc.set_threshold(0)  # here
        look()
    """
    result = run(tmp_path, source)
    assert [site.line for site in result.inspection.searches[0].collector_stops] == [result.line("here")]


def test_only_objects_that_could_own_native_memory_are_handles(tmp_path):
    source = """
        class Kernel:
            def __del__(self): pass
        kernels, losses = {}, []
        for step in range(30):
            kernels[step] = Kernel()
            losses.append([step / 3])
            if step % 10 == 9:
                look()
    """
    assert list(run(tmp_path, source).growers("handles", 10)) == ["kernels"]


@every_python
def test_bounds_are_read_and_a_full_container_does_not_grow(tmp_path, release):
    source = """
        import argparse, collections, functools, os, queue
        class Replay:
            def __init__(self):
                self.capacity, self.rows = 700, []
            def push(self, row):
                self.rows.append(row)
                if len(self.rows) > self.capacity:
                    self.rows.pop(0)
        recent, full = collections.deque(maxlen=900), collections.deque(maxlen=30)
        cached = functools.lru_cache(maxsize=800)(lambda key: os.urandom(5000))
        backlog, replay, options, table = queue.Queue(600), Replay(), argparse.Namespace(most=500), {}
        for step in range(120):
            recent.append(os.urandom(5000))
            full.append(os.urandom(5000))
            cached(step)
            backlog.put(os.urandom(5000))
            replay.push(os.urandom(5000))
            table[step] = os.urandom(5000)
            if len(table) >= options.most:
                table.popitem()
            if step % 40 == 39:
                look()
    """
    bounds = {path: holder.bound_items for path, holder in run(tmp_path, source, release).growers().items()}
    assert bounds == {"recent": 900, "cached": 800, "backlog.queue": 600, "replay.rows": 700, "table": 500}


def test_no_data_is_written(tmp_path):
    source = """
        import collections, os, sys
        name, kind, key, field = sys.argv[1:]
        globals()[name], rows, table = [], [], {key: []}
        Row, state = collections.namedtuple(kind, "v"), type("State", (), {})()
        setattr(state, field, [])
        for _ in range(3):
            globals()[name].append(os.urandom(200_000))
            table[key].append(os.urandom(200_000))
            getattr(state, field).append(os.urandom(200_000))
            rows.append(Row(os.urandom(200_000)))
            look()
    """
    result = run(tmp_path, source, arguments=[f"secret{number}" for number in range(4)])
    assert set(result.growers()) == {"<list>", "table[*]", "state.<list>", "rows"}
    assert "secret" not in result.written


def test_a_notebooks_cells_are_read_from_memory(tmp_path):
    source = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(ipython_dir=".")
        shell.run_cell("import os; from lockstep import look; rows = []", store_history=True)
        cell = "for _ in range(3):\\n    rows.append(os.urandom(200_000))\\n    look()"
        shell.run_cell(cell, store_history=True).raise_error()
    """
    rows = run(tmp_path, source).growers()["rows"]
    assert ([(site.file, site.line) for site in rows.sites], rows.used_later) == (
        [("notebook cell 2", 2)],
        None,
    )


def test_an_xml_tree_that_is_parsed_and_never_cleared(tmp_path):
    source = """
        import io, xml.etree.ElementTree as tree
        rows = tree.iterparse(io.StringIO("<rows>" + f"<row>{'x' * 5000}</row>" * 300 + "</rows>"), ["start"])
        _, root = next(rows)
        for number, _ in enumerate(rows):
            if number % 100 == 99:
                look()
    """
    assert run(tmp_path, source).growers()["root"].series["anon"][-1] == pytest.approx(300 * 5100, rel=0.1)


def test_a_look_with_no_time_left_still_weighs_the_nearest_names(tmp_path):
    source = """
        import os
        rows = []
        for _ in range(3):
            rows += [{"data": os.urandom(10_000)} for _ in range(100)]
            look()
    """
    sizes = run(tmp_path, source, cpu_seconds=0).holder("rows").series["anon"]
    assert sizes == pytest.approx((1e6, 2e6, 3e6), rel=0.1)


def test_a_chain_of_like_objects_is_named_by_its_head(tmp_path):
    source = """
        import os
        class State:
            def __init__(self, previous):
                self.previous, self.data = previous, os.urandom(5000)
        state = None
        for step in range(300):
            state = State(state)  # here
            if step % 100 == 99:
                look()
    """
    result = run(tmp_path, source)
    assert {path: lines(each) for path, each in result.growers().items()} == {"state": [result.line("here")]}


def test_trees_and_chains_that_are_too_large_to_weigh_are_marked(tmp_path):
    source = """
        import os
        class Node:
            def __init__(self, *children):
                self.children = children
        def grown(depth):
            return Node(*(grown(depth - 1) for _ in range(2 if depth else 0)))
        class Link:
            def __init__(self, previous):
                self.previous = previous
        tree, chain, flat, small = grown(15), None, [Node() for _ in range(50_000)], grown(3)
        for _ in range(50_000):
            chain = Link(chain)
        look()
        os._exit(0)
    """
    holders = run(tmp_path, source).inspection.holders
    assert {each.path: each.type for each in holders if "nested" in each.series} == {
        "tree": "Node",
        "chain": "Link",
    }


def test_items_that_are_large_graphs_with_cycles(tmp_path):
    source = """
        import os
        class Part:
            def __init__(self, figure):
                self.figure, self.style = figure, {"size": [1.5]}
        class Figure:
            def __init__(self):
                self.__dict__.update((f"part{number}", Part(self)) for number in range(300))
                self.images = [[[[os.urandom(1_000_000)]]]]
        figures = []
        for _ in range(4):
            figures += [Figure() for _ in range(10)]
            look()
    """
    result = run(tmp_path, source)
    assert result.holder("figures").series["anon"][-1] == pytest.approx(40 * 1.1e6, rel=0.15)


def test_what_another_call_builds_is_another_holder(tmp_path):
    job = """
        def build(parts):
            built = []
            for _ in range(parts):
                built.append(bytearray(b"x") * 1_000_000)
                look()
            return built
        data = build(6)
        build(12)
    """
    first, second = (each.series["items"] for each in run(tmp_path, job).inspection.holders)
    assert (max(first), second) == (6, tuple(range(1, 13)))
