"""Decides which processes the probe looks into, and when."""

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jobmem_exporter.base.sample import GpuSample, ProcessIdentity, Sample
from jobmem_exporter.base.units import KIB, MIB
from jobmem_slurm.common.live_growth import Trend
from jobmem_slurm.inspector.probe import MOST_FILE_BYTES, log_suffix
from jobmem_slurm.inspector.probe_signal import find_listener, obstacle, ring

# Descriptors, threads and children leak too. These rates of exchange put all growth on one scale.
_HANDLE_BYTES = 256 * KIB
_CHILD_BYTES = 4 * MIB
_LEAST_GROWTH_BYTES = MIB
# Looks spread out as growth goes on, so that each sees a change that is large beside its sampling error.
_LEAST_GAP_SECONDS = 3.0
_GAP_SHARE = 0.35
# So many rounds, and so many more each time the job's age doubles: about 170 in two days.
_FIRST_ROUNDS, _ROUNDS_PER_DOUBLING = 12, 14
# Like processes grow alike, so one is asked for each kind, unless its growth is trifling beside another's.
_MOST_ASKED = 3
_LEAST_SHARE = 0.1
# It takes several looks to see growth, so another process must grow this much faster to be asked instead.
_LOYALTY = 4


@dataclass
class _Watched:
    identity: ProcessIdentity
    at_last_round: float
    load: float
    peak: float
    asked: bool = False
    excused: bool = False

    @property
    def growth(self) -> float:
        """From the peak, so that a sawtooth is looked at in every phase and not only as it rises."""
        return self.peak - self.at_last_round


class Trigger:
    def __init__(self, stem: str) -> None:
        # Tasks on many nodes share the folder. The token tells a probe which recording is its own.
        self._token = int.from_bytes(os.urandom(4), "big") >> 1
        self._path = stem + log_suffix(self._token)
        self._written_bytes = 0
        self._watched: dict[tuple[int, int], _Watched] = {}
        self._trend = Trend()
        self._was_sustained = False
        self._growing_since = self._last_round = self._last_wait = 0.0
        self._rounds = self._asks = 0

    def observe(self, seconds: float, sample: Sample, gpus: Sequence[GpuSample] = ()) -> None:
        self._follow(sample, gpus)
        self._trend.add(seconds, sum(watched.load for watched in self._watched.values()))
        sustained = self._trend.rate() is not None
        if sustained and not self._was_sustained and self._rounds < _allowance(seconds) / 2:
            self._growing_since = seconds
        self._was_sustained = sustained
        gap = max(_LEAST_GAP_SECONDS, _GAP_SHARE * (self._last_round - self._growing_since))
        if seconds < self._last_round + gap or self._rounds >= _allowance(seconds):
            return
        chosen = self._choose()
        if not chosen:
            return
        waited = seconds - self._last_round
        if waited > 2 * max(gap, self._last_wait):  # Growth after a calm.
            self._growing_since = seconds
        self._rounds, self._last_round, self._last_wait = self._rounds + 1, seconds, waited
        for watched in chosen:
            self._ask(seconds, watched)
        for watched in self._watched.values():
            watched.at_last_round = watched.peak = watched.load

    def _follow(self, sample: Sample, gpus: Sequence[GpuSample]) -> None:
        children = Counter(process.identity.ppid for process in sample.processes)
        on_gpus: Counter[int] = Counter()
        for gpu in gpus:
            on_gpus.update({pid: used or 0 for pid, used in gpu.process_bytes.items()})
        known, self._watched = self._watched, {}
        for identity, usage in sample.processes:
            held = usage.anon_bytes + usage.shmem_bytes if usage.held_bytes is None else usage.held_bytes
            handles = usage.threads + (usage.files or 0)
            load = (
                held + on_gpus[identity.pid] + handles * _HANDLE_BYTES + children[identity.pid] * _CHILD_BYTES
            )
            key = identity.pid, identity.start_ticks
            watched = self._watched[key] = known.get(key) or _Watched(identity, load, load, load)
            watched.identity, watched.load, watched.peak = identity, load, max(watched.peak, load)

    def _choose(self) -> list[_Watched]:
        growing = [each for each in self._watched.values() if each.growth >= _LEAST_GROWTH_BYTES]
        most = max((each.growth for each in growing), default=0)
        kinds: dict[tuple[str, str], _Watched] = {}
        for each in sorted(growing, key=lambda each: -each.growth * (_LOYALTY if each.asked else 1)):
            if each.growth >= _LEAST_SHARE * most or each.asked:
                kinds.setdefault((each.identity.role, each.identity.name), each)
        return list(kinds.values())[:_MOST_ASKED]

    def _ask(self, seconds: float, watched: _Watched) -> None:
        identity = watched.identity
        about = {
            "time_s": round(seconds, 2),
            "pid": identity.pid,
            "name": identity.name,
            "role": identity.role,
        }
        thread = find_listener(identity.pid)
        reason = obstacle(identity.pid) if thread is None else None
        if thread is not None:
            self._asks += 1
            watched.asked = True
            logged = self._log({"kind": "ask", "token": self._token, "ask": self._asks, **about})
            if logged and not ring(identity.pid, thread, self._token, self._asks):
                reason = "unreachable"
        if reason and not watched.excused:
            watched.excused = True
            self._log({"kind": "obstacle", "reason": reason, **about})

    def _log(self, record: dict[str, object]) -> bool:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        self._written_bytes += len(line)
        if self._written_bytes > MOST_FILE_BYTES:
            return False
        try:
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line)
        except OSError:
            return False  # The recorder has the same trouble with this folder, and warns of it.
        return True


def _allowance(seconds: float) -> float:
    return _FIRST_ROUNDS + _ROUNDS_PER_DOUBLING * math.log2(1 + max(seconds, 0) / 60)
