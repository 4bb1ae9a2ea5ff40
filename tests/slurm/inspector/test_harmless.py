"""The job cannot tell that it is being probed."""

import json
import os
import stat
import subprocess
import sys

from jobmem_slurm.inspector.environment import HOOK_FOLDER, environment
from jobmem_slurm.inspector.probe_signal import find_listener, ring
from tests.slurm.inspector.jobs import TOKEN, Asker, every_python, run
from tests.support import wait_for


@every_python
def test_none_of_the_jobs_code_runs(tmp_path, python):
    source = """
        import _thread, collections, ctypes, importlib.util, sys, types
        malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", ctypes.CDLL(None)))
        main, calls = _thread.get_ident(), []
        def spy(name, original=None):
            def method(*arguments):
                if _thread.get_ident() != main:
                    calls.append(name)
                return original(*arguments) if original else 0
            return method
        NAMES = "len iter getitem sizeof repr str hash eq bool reversed contains lt format".split()
        def spies(base):
            methods = {f"__{name}__": spy(name, getattr(base, f"__{name}__", None)) for name in NAMES}
            methods.update({name: spy(name) for name in ("items", "values", "keys", "get")})
            methods.update({name: property(spy(name)) for name in ("__dict__", "__class__", "nbytes")})
            return {**methods, "__getattribute__": spy("getattribute", base.__getattribute__)}
        Meta = type("Meta", (type,), {**spies(type), "__name__": property(spy("name"))})
        def odd(base, *arguments):
            return Meta("Odd", (base,), spies(base))(*arguments)
        everything = [
            odd(object), odd(list, [1]), odd(tuple, [1]), odd(dict, {1: 2}), odd(set, [1]),
            odd(str, "x" * 9999), odd(collections.deque, [1]), odd(collections.OrderedDict), odd(int),
            odd(ValueError), {odd(str, "key"): [bytes(99_999)]},
        ]
        sys.modules["odd"] = odd(types.ModuleType, "odd")
        sys.modules["stranger"] = odd(object)
        spec = importlib.util.find_spec("this")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        lazy = sys.modules["this"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(lazy)
        holder = odd(object)
        holder.kept = odd(list)
        for _ in range(3):
            holder.kept.append(bytes(1_000_000))
            unexplained = ctypes.memset(malloc(5_000_000), 1, 5_000_000)  # So that libraries are walked too.
            look()
        print(calls)
        del sys.modules["this"], sys.modules["odd"], sys.modules["stranger"]
    """
    result = run(tmp_path, source, python)
    assert result.output == "[]\n"
    assert len(result.growers()) == 1


@every_python
def test_no_reference_is_kept_and_nothing_is_left_changed(tmp_path, python):
    source = """
        import gc, signal, sys, threading, weakref
        class Thing: pass
        def state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            settings = sys.getswitchinterval(), gc.isenabled(), gc.get_threshold()
            return sorted(sys.modules), settings, handlers, threading.enumerate()
        def stream():
            thing = Thing()
            yield weakref.ref(thing)
            del thing
            yield
        def arguments(first):
            given = locals()
            second = 2
            look()
            return list(given)
        def bare_vars(first):
            given = vars()
            look()
            return list(given)
        def main():
            before, thing, paused = state(), Thing(), stream()
            references = weakref.ref(thing), next(paused)
            look()
            del thing
            next(paused)
            print([reference() for reference in references], state() == before, arguments(1), bare_vars(1))
        main()
    """
    expected = ["first"]
    assert run(tmp_path, source, python).output == f"[None, None] True {expected} {expected}\n"


@every_python
def test_a_look_in_the_middle_of_a_profile_function_unbinds_nothing(tmp_path, python):
    source = """
        import sys
        def profile(frame, event, argument):
            if event == "c_call":
                frame.f_locals
                look()
        def main():
            value = 42
            sys.setprofile(profile)
            sys.setprofile(None)
            print(value)
        main()
    """
    assert run(tmp_path, source, python).output == "42\n"


@every_python
def test_forking_draws_no_warning_unless_the_job_has_threads_of_its_own(tmp_path, python):
    source = """
        import os, subprocess, sys, threading, warnings
        def warns():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                if not os.fork():
                    os._exit(0)
            os.wait()
            return bool(caught)
        alone, done = warns(), threading.Event()
        subprocess.run(["true"], preexec_fn=os.getpid, check=True)
        threading.Thread(target=done.wait).start()
        print(alone, warns() == (sys.version_info >= (3, 12)))
        done.set()
    """
    assert run(tmp_path, source, python).output == "False True\n"


def test_a_sleep_in_c_is_not_cut_short_and_a_job_stuck_in_it_still_answers(tmp_path):
    asker = Asker(tmp_path)
    source = "import ctypes; print(flush=True); ctypes.CDLL(None).sleep(600); print('woken')"
    with subprocess.Popen([sys.executable, "-c", source], env=asker.variables, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            assert [asker.ask(job.pid)["look"] for _ in range(3)] == [1, 2, 3]
        finally:
            job.kill()
        assert job.stdout.read() == b""


def test_the_jobs_own_handler_gets_all_of_its_signals_and_none_of_ours(tmp_path):
    source = """
        import os, signal
        received = []
        signal.signal(signal.SIGURG, lambda *_: received.append(1))
        look()
        print(len(received))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        os.kill(os.getpid(), signal.SIGURG)
        look()
        print(signal.sigwait([signal.SIGURG]) == signal.SIGURG)
    """
    assert run(tmp_path, source).output == "0\nTrue\n"


def test_no_value_or_key_from_the_data_is_written(tmp_path):
    source = """
        import types
        secret = "patient".upper() + "x"
        by_key, record, rows = {secret: []}, types.SimpleNamespace(**{secret: []}), []
        for _ in range(3):
            by_key[secret].append(bytes(1_000_000))
            getattr(record, secret).append(bytes(1_000_000))
            rows.append(secret * 200_000)
            look()
    """
    result = run(tmp_path, source)
    assert set(result.growers()) == {"by_key[*]", "record.*", "rows"}
    assert "PATIENT" not in json.dumps(result.looks)
    assert str(tmp_path) not in json.dumps(result.looks)
    (answers,) = (tmp_path / "run").glob("*-1.jsonl")
    assert stat.S_IMODE(answers.stat().st_mode) == 0o600


def test_a_walk_copies_few_of_a_forked_workers_pages(tmp_path):
    source = """
        import os
        def private_mib():
            lines = open("/proc/self/smaps_rollup").read().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty")) / 1024
        table = [[[str(n).zfill(4000)] for n in range(120)] for _ in range(400)]
        if not os.fork():
            before = private_mib()
            for _ in range(4):
                look()
            print(private_mib() - before)
            os._exit(0)
        os.wait()
    """
    assert float(run(tmp_path, source).output) < 24


def test_looks_do_not_drive_the_garbage_collector(tmp_path):
    source = """
        import gc
        table = [[[n] for n in range(100)] for _ in range(100)]
        look()
        gc.collect(0)
        collections = []
        gc.callbacks.append(lambda phase, info: phase == "start" and collections.append(info))
        for _ in range(5):
            look()
        print(len(collections))
    """
    assert run(tmp_path, source).output == "0\n"


def test_a_folder_that_is_gone_costs_only_the_answer(tmp_path):
    variables = os.environ | environment(os.environ, str(tmp_path / "later"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True); input()"], env=variables, **pipes
    ) as job:
        job.stdout.readline()
        assert ring(job.pid, wait_for(lambda: find_listener(job.pid), "the thread"), TOKEN, 1)
        assert (job.communicate(b"\n")[0], job.returncode) == (b"", 0)


@every_python
def test_the_users_sitecustomize_still_runs_and_the_path_is_as_without_us(tmp_path, python):
    (tmp_path / "sitecustomize.py").write_text("MINE = True\n")
    theirs = os.environ | {"PYTHONPATH": str(tmp_path)}
    source = "import sys, sitecustomize; print(sitecustomize.MINE, sys.path)"
    outputs = [
        subprocess.run([python, "-c", source], env=variables, capture_output=True, text=True, check=True)
        for variables in (theirs, theirs | environment(theirs, str(tmp_path)))
    ]
    assert (outputs[0].stdout, outputs[0].stderr) == (outputs[1].stdout, outputs[1].stderr)


def test_a_job_within_a_job_gets_the_hook_once_and_keeps_empty_entries():
    outer = environment({"PYTHONPATH": "a::b"}, "/outer")
    assert environment(outer, "/inner")["PYTHONPATH"] == f"{HOOK_FOLDER}:a::b"
    assert environment({"PYTHONPATH": ""}, "/run")["PYTHONPATH"] == HOOK_FOLDER
