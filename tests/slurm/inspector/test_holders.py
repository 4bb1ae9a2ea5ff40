"""Each shape of leak, in a real process of each Python: the path, the type, the size and the line."""

import textwrap

import pytest

from tests.slurm.inspector.jobs import every_python, run

# Three like leaks run in one process, which is as many as a look reports.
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
        batches = itertools.cycle(iter(blob, None))  # 2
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
        [("metrics['loss']", "list"), ("by_user[*]", "list"), ("slots", "list")],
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
def test_the_holder_and_its_line_are_found(tmp_path, python, trio):
    definitions, expected = TRIOS[trio]
    result = run(tmp_path, DRIVER.format(definitions=textwrap.dedent(definitions)), python)
    growers = result.growers()
    assert set(growers) == {path for path, _ in expected}
    for number, (path, kind) in enumerate(expected, 1):
        grower = growers[path]
        assert grower["type"] == kind
        assert [(site["file"], site["line"]) for site in grower["sites"]] == [
            ("job.py", result.line(f"# {number}"))
        ]
        sizes = grower["series"]["anon"]
        assert sizes[-1] - sizes[0] == pytest.approx(120 * 10_000, rel=0.2)


@every_python
def test_a_local_of_another_thread_in_a_forked_worker(tmp_path, python):
    source = """
        import os, threading
        def work():
            kept = []
            kept.append(None)
            for _ in range(3):
                kept.append(bytes(1_000_000))  # here
                look()
        if not os.fork():
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
            os._exit(0)
        os.wait()
    """
    result = run(tmp_path, source, python)
    assert [site["line"] for site in result.growers()["kept"]["sites"]] == [result.line("# here")]


@every_python
def test_a_local_of_a_coroutine_that_is_waiting(tmp_path, python):
    source = """
        import asyncio
        async def crawl():
            pages = []
            for _ in range(3):
                pages.append(bytes(1_000_000))  # here
                await asyncio.to_thread(look)
        async def main():
            await crawl()
        asyncio.run(main())
    """
    result = run(tmp_path, source, python)
    assert [site["line"] for site in result.growers()["pages"]["sites"]] == [result.line("# here")]


def test_a_holder_is_not_lost_when_the_method_that_led_to_it_returns(tmp_path):
    source = """
        import threading, time, types
        class Dataset:
            def __init__(self):
                self.clutter = [[[n] for n in range(100)] for _ in range(100)]
                self.stages = [[[types.SimpleNamespace(results=[])]]]
            def fetch(self):
                time.sleep(0.002)
        app = [[[Dataset()]]]
        def work():
            while True:
                app[0][0][0].fetch()
                time.sleep(0.002)
        threading.Thread(target=work, daemon=True).start()
        for _ in range(10):
            app[0][0][0].stages[0][0][0].results.append(bytes(1_000_000))
            look()
    """
    (grower,) = run(tmp_path, source).growers().values()
    assert grower["looks"] == list(range(1, 11))


def test_a_library_global_in_a_spawned_worker(tmp_path):
    library = """
        _cache = {}
        def fetch(key):
            _cache[key] = b"x" * 5_000_000
    """
    source = """
        import multiprocessing, sys
        sys.path.append(sys.path[0] + "/site-packages")
        def work():
            from tiles import store
            for key in range(4):
                store.fetch(key)
                look()
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
    """
    result = run(tmp_path, source, files={"site-packages/tiles/store.py": library})
    assert result.growers()["tiles.store._cache"]["sites"] == [
        {"file": "tiles/store.py", "line": 4, "verb": "stored"}
    ]


def test_a_huge_container_is_sampled_and_what_its_items_share_counts_once(tmp_path):
    source = """
        class Row:
            def __init__(self, number, config):
                self.text, self.config = str(number).zfill(200), config
        import types
        rows = [Row(0, types.SimpleNamespace(weights=bytes(50_000_000)))]
        for _ in range(3):
            rows += [Row(number, rows[0].config) for number in range(100_000)]
            look()
    """
    sizes = run(tmp_path, source).growers()["rows"]["series"]["anon"]
    assert 250 < (sizes[-1] - sizes[0]) / 200_000 < 500


def test_views_are_charged_for_the_arrays_that_they_pin_and_only_once(tmp_path):
    source = """
        import numpy as np
        def main(windows):
            previews = []
            for _ in range(3):
                previews += [np.ones(100_000)[:4] for _ in range(10)]
                whole = windows[0].base
                windows += [whole[:4] for _ in range(500)]
                del whole
                look()
        main([np.ones(10_000_000)[:4]])
    """
    growers = run(tmp_path, source).growers(least=1_000_000)
    assert list(growers) == ["previews"]
    assert growers["previews"]["series"]["views"] == [10, 20, 30]
    assert growers["previews"]["series"]["anon"][-1] == pytest.approx(30 * 800_000, rel=0.01)


def test_data_frames_are_sized(tmp_path):
    source = """
        import numpy as np, pandas as pd
        frames = []
        for _ in range(3):
            frames += [pd.DataFrame({"a": np.ones(100_000), "b": np.arange(100_000)}) for _ in range(5)]
            look()
    """
    assert run(tmp_path, source).growers()["frames"]["series"]["anon"][-1] == pytest.approx(24e6, rel=0.05)


def test_a_data_frame_that_grows_is_named_and_not_its_inner_blocks(tmp_path):
    source = """
        import pandas as pd
        table = pd.DataFrame({"a": [0.0]})
        for _ in range(3):
            table = pd.concat([table, pd.DataFrame({"a": [0.0] * 100_000})], ignore_index=True)  # here
            look()
    """
    result = run(tmp_path, source)
    assert [site["line"] for site in result.growers()["table"]["sites"]] == [result.line("# here")]


def test_items_too_large_to_walk_in_full_are_measured_from_a_few(tmp_path):
    source = """
        def model():
            return [[[[None] * 30 for _ in range(30)] for _ in range(10)], [[[[[bytes(1_000_000)]]]]]]
        models = []
        for _ in range(4):
            models += [model() for _ in range(20)]
            look()
    """
    sizes = run(tmp_path, source).growers()["models"]["series"]["anon"]
    assert sizes[-1] == pytest.approx(80 * 1.1e6, rel=0.1)


def test_open_files_threads_and_processes_are_counted(tmp_path):
    source = """
        import subprocess, threading
        logs, helpers, children, done = [], [], [], threading.Event()
        for _ in range(3):
            logs.append(open(__file__))
            helpers.append(threading.Thread(target=done.wait))
            helpers[-1].start()
            children.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            look()
        done.set()
    """
    result = run(tmp_path, source)
    assert result.growers("files", 2)["logs"]["series"]["files"] == [1, 2, 3]
    assert list(result.growers("threads", 2)) == ["helpers"]
    assert list(result.growers("processes", 2)) == ["children"]


def test_bounded_containers_do_not_grow(tmp_path):
    source = """
        import collections, functools, os
        recent = collections.deque(maxlen=300)
        cached = functools.lru_cache(maxsize=300)(lambda key: os.urandom(5000))
        for round in range(3):
            for step in range(400):
                recent.append(os.urandom(5000))
                cached((round, step))
            look()
    """
    assert run(tmp_path, source).growers() == {}


@every_python
def test_cycles_left_for_a_collector_that_is_off(tmp_path, python):
    source = """
        import gc
        look()
        gc.disable()  # here
        for _ in range(2):
            for _ in range(5000):
                cycle = []
                cycle.append(cycle)
            look()
        print(gc.isenabled())
    """
    result = run(tmp_path, source, python)
    before, first, second = result.looks
    assert "uncollected" not in before
    assert second["uncollected"] - first["uncollected"] == pytest.approx(5000, abs=300)
    assert [site["line"] for site in second["collector_sites"]] == [result.line("# here")]
    assert result.output == "False\n"


def test_the_collector_count_does_not_creep_with_the_probes_own_objects(tmp_path):
    counts = [
        look["uncollected"] for look in run(tmp_path, "import gc; gc.disable()\n" + "look()\n" * 5).looks
    ]
    assert counts[-1] - counts[1] < 10


def test_malloc_totals_tell_lost_blocks_from_freed_ones(tmp_path):
    source = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        look()
        blocks = [libc.malloc(size) for _ in range(1000) for size in (50_000, 600)]
        look()
        for block in blocks[::2]:
            libc.free(block)
        look()
    """
    start, lost, freed = run(tmp_path, source).looks
    assert lost["malloc_used"] - start["malloc_used"] == pytest.approx(50e6, rel=0.1)
    assert freed["malloc_free"] - lost["malloc_free"] == pytest.approx(50e6, rel=0.1)
