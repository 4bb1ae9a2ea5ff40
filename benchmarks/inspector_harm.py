"""5,000 full inspections of jobs with threads, forks and churn, and a heap of 20 million objects.

An inspection reads every thread's stack and gives every reader a turn, as the inspector does, but with no
pause between them. The jobs compute digests that do not depend on how far they get.
"""

import argparse
import sys
import time
from collections import Counter

import psutil

from jobmem_exporter.base.units import MIB
from jobmem_exporter.sources.proc import read_process
from jobmem_inspector.process.memory import Memory
from jobmem_inspector.runtimes.interface import Refusal, Target
from jobmem_inspector.runtimes.registry import describe, find_runtime, readers_for
from jobmem_inspector.turn import Turn
from tests.support.pythons import RELEASES, python_of
from tests.support.targets import opened

CANARY = "CANARY"
# The canary reaches the job only as data. Each round must give the digest of the first.
CHURN = """
import collections, os, random, select, sys, threading, time, zlib
secret, kept, digests = sys.argv[1], {}, collections.Counter()
class Node:
    def __init__(self, parent):
        self.parent, self.children, self.label = parent, [], secret * 20
def rows(chance):
    for _ in range(150):
        yield {secret + str(n): [chance.random()] * chance.randrange(40) for n in range(chance.randrange(9))}
def one_round():
    chance, root, window = random.Random(1), Node(None), collections.deque(maxlen=30)
    for row in rows(chance):
        root.children.append(Node(root))
        window.append((row, bytearray(chance.randrange(300_000))))
        if chance.random() < 0.05:
            root = Node(None)
    return zlib.crc32(repr([(row, len(block)) for row, block in window]).encode())
def in_thread():
    digests[one_round()] += 1
in_thread()
print(flush=True)
while not select.select([0], [], [], 0.004)[0]:
    kept[secret + str(len(kept))] = secret.encode() * 2000
    child = os.fork()
    if not child:
        os._exit(any(one_round() not in digests for _ in range(2)))
    threads = [threading.Thread(target=in_thread) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    if os.waitpid(child, 0)[1]:
        digests["a fork's differed"] += 1
print(len(digests), sum(digests.values()))
"""
BIG_HEAP = """
import gc
gc.disable()
table = [[float(n) for n in range(row, row + 999)] for row in range(20_000)]
print(flush=True)
input()
"""


class Inspector:
    def __init__(self, target, tally):
        self.target, self.tally, self.readers, self.looks = target, tally, readers_for(target), 0
        self.threads = target.runtime.stack_reader()

    def inspect(self, cpu_seconds):
        target, written = self.target, []
        process = read_process(target.pid)
        # Every reader is to work, and one looks only at a large process.
        held_bytes = (process.sizes.anon_bytes if process else 0) + 256 * MIB
        try:
            written += [self.threads.read(True), describe(target)]
            for reader in self.readers:
                target.memory.forget()
                turn = Turn(self.looks, self.looks, held_bytes, held_bytes, True, False, cpu_seconds)
                started = time.thread_time()
                written += reader.read(turn)
                self.tally["overrun"] = max(self.tally["overrun"], time.thread_time() - started - cpu_seconds)
        except Exception as error:
            self.tally[f"error: {error!r}"] += 1
        self.looks += 1
        self.tally["inspections"] += 1
        self.tally["data values written"] += CANARY in repr(written)


def inspect_a_fork(parent, tally):
    try:
        memory = Memory(psutil.Process(parent).children()[0].pid)
    except (IndexError, OSError, psutil.Error):
        return
    try:
        if runtime := find_runtime(memory):
            Inspector(Target(memory.pid, memory, runtime), tally).inspect(0.01)
            tally["of them in forks"] += 1
    except Refusal:
        pass  # It was ending.
    memory.close()


def churn(count):
    tally, pythons = Counter(), [sys.executable, *map(python_of, RELEASES)]
    for number, python in enumerate(pythons, 1):
        with opened("-W", "ignore", "-c", CHURN, CANARY, python=python) as (process, target):
            inspector = Inspector(target, tally)
            while tally["inspections"] < count * number / len(pythons):
                inspector.inspect(0.01)
                if inspector.looks % 10 == 0:
                    inspect_a_fork(process.pid, tally)
            digests, rounds = map(int, process.communicate("\n")[0].split())
            tally["rounds of the jobs"] += rounds
            tally["changed results"] += digests - 1 + bool(process.returncode)
    print(f"The longest that a turn ran over its time: {tally.pop('overrun') * 1e3:.0f} ms")
    print("".join(f"{amount:8} {name}\n" for name, amount in tally.items()), end="")


def big_heap():
    tally = Counter()
    with opened("-c", BIG_HEAP) as (process, target):
        time.sleep(1)
        before, own_bytes = read_process(process.pid), psutil.Process().memory_info().rss
        inspector, started = Inspector(target, tally), time.process_time()
        for _ in range(30):
            inspector.inspect(0.4)
        after = read_process(process.pid)
    print(
        f"20 million objects, {before.sizes.anon_bytes / MIB:.0f} MiB: 30 inspections took"
        f" {time.process_time() - started:.2f} s"
        f" and {(psutil.Process().memory_info().rss - own_bytes) / MIB:.1f} MiB."
    )
    grown = [new - old for old, new in zip(before.sizes, after.sizes, strict=True)]
    print(
        f"The job's sizes moved by {max(map(abs, grown))} bytes,"
        f" and it had {after.stat.faults - before.stat.faults} faults."
    )
    print(
        *(f"{name} {amount}\n" for name, amount in tally.items() if name.startswith("error")), sep="", end=""
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspections", type=int, default=5000)
    churn(parser.parse_args().inspections)
    big_heap()


if __name__ == "__main__":
    main()
