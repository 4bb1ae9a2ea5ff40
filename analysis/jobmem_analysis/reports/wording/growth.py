"""One finding in words: how it grows, and where."""

from jobmem_analysis.model.diagnosis import COUNTED, Finding, Group, Resource
from jobmem_analysis.model.growth import growth_window
from jobmem_exporter.base.text import counted
from jobmem_exporter.base.units import count_rate, duration, number, size, size_rate

RESOURCE_NAMES: dict[Resource, str] = {
    "anon": "process memory",
    "shmem": "shared memory",
    "kernel": "kernel memory",
    "gpu": "GPU memory",
    "memory": "memory",
    "files": "open files",
    "threads": "threads",
    "processes": "processes",
}
_MOST_PIDS = 4
# Processes whose rates are within this factor of one another grow alike.
_ALIKE_FACTOR = 1.5


def rate_text(resource: Resource, per_second: float) -> str:
    return count_rate(per_second) if resource in COUNTED else size_rate(per_second)


def _amount_text(resource: Resource, amount: float) -> str:
    return number(amount) if resource in COUNTED else size(amount)


def growth_lines(finding: Finding, attached: bool = False) -> list[str]:
    growth, resource, pace = finding.growth, finding.resource, finding.pace
    rate, amount = (
        rate_text(resource, growth.rate_per_second or 0),
        _amount_text(resource, growth.amount or 0),
    )
    start, end = growth_window(growth)
    if finding.verdict == "leak":
        outset = "the watch began" if attached else "start-up"
        since = outset if growth.from_start else f"{duration(start)} in"
        lines = [
            f"{RESOURCE_NAMES[resource]} +{rate}, {growth.shape} since {since}:"
            f" +{amount} in {duration(end - start)}, no sign of levelling off"
        ]
    else:
        released = growth.largest_episode.released if growth.episodes else False
        outcome = "released" if released else f"level for {duration(growth.end_seconds - end)}"
        lines = [
            f"{RESOURCE_NAMES[resource]} +{amount} at {rate},"
            f" from {duration(start)} to {duration(end)}, then {outcome}"
        ]
    terms = []
    if pace and pace.began_at:
        terms.append(f'began at "{pace.began_at}"')
    if pace and pace.amount_per_unit:
        terms.append(f"{_amount_text(resource, pace.amount_per_unit)} per {pace.unit}")
    if finding.seconds_to_full is not None:
        space = "the GPU" if resource == "gpu" else "the tmpfs"
        full = f"if this continues, {space} is full in {duration(finding.seconds_to_full)}"
        terms.append(full if finding.seconds_to_full >= 1 else f"{space} was full")
    return [*lines, "; ".join(terms)] if terms else lines


def where_lines(finding: Finding, name_node: bool) -> list[str]:
    place = f" on {finding.node}" if name_node and finding.node else ""
    lines = [_group_text(finding.resource, group, place) for group in finding.groups]
    flat = {"main": "the main process is flat", "worker": "the workers are flat"}
    if lines:
        lines[-1] = "; ".join([lines[-1], *(flat[role] for role in finding.flat_roles)])
    elif finding.resource == "shmem" and finding.flat_roles:
        lines = [f"files in /dev/shm or another tmpfs{place} that no process holds open"]
    elif place:
        lines = [f"node {finding.node}; no process accounts for it"]
    return lines


def _group_text(resource: Resource, group: Group, place: str) -> str:
    processes, rate = group.processes, rate_text(resource, group.rate_per_second)
    count, noun = len(processes), "worker" if group.role == "worker" else "process"
    if group.multiplying:
        return f"ever more {group.name or noun} processes{place}, {count:,} by the end, +{rate} in all"
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    pids = sorted(process.pid for process in processes if process.pid is not None)
    details = ", ".join(filter(None, [group.name, _listed("PID", pids)]))
    if group.role == "main" and ranks:
        who = _listed("rank", ranks)
    else:
        who = "the main process" if group.role == "main" and count == 1 else counted(count, noun)
        if not pids:
            who = "workers" if noun == "worker" else "other processes"
        who += f" of {_listed('rank', ranks)}" if ranks else ""
    if count > 1:
        fastest, slowest = processes[0].rate_per_second, processes[-1].rate_per_second
        alike = fastest <= _ALIKE_FACTOR * slowest
        each = rate_text(resource, group.rate_per_second / count if alike else fastest)
        rate = f"+{each} each" if alike else f"up to +{each} each"
    else:
        rate = f"+{rate}"
    copying = ", by copying pages shared since the fork" if group.copy_on_write else ""
    return f"{who}{f' ({details})' if details else ''}{place}, {rate}{copying}"


def _listed(noun: str, numbers: list[int]) -> str:
    shown = " ".join(map(str, numbers[:_MOST_PIDS])) + (" ..." if len(numbers) > _MOST_PIDS else "")
    return f"{noun}{'s' if len(numbers) > 1 else ''} {shown}" if numbers else ""
