"""The user's call that fills a library's container."""

from collections import Counter
from dataclasses import replace

from jobmem_analysis.model.diagnosis import Holder
from jobmem_analysis.model.growth import Growth, growth_window
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.holders import HolderHistory, Site

# One call must have been running at this share of the readings that found the job inside the library.
_DOMINANT_SHARE = 0.6


def with_call(holder: Holder, inspection: Inspection, growth: Growth) -> Holder:
    history = holder.history
    if history is None or history.origin == "user":
        return holder
    call = history.call or _usual_call(history, inspection, growth)
    if call is None or (history.reachable and history.sites):
        return replace(holder, call=call)
    return replace(holder, call=call, file=call.file, line=call.line)


def _usual_call(history: HolderHistory, inspection: Inspection, growth: Growth) -> Site | None:
    start, end = growth_window(growth)
    readings: Counter[tuple[str, int]] = Counter()
    for sample in inspection.stacks:
        if sample.pid != history.pid or sample.until_s < start or sample.time_s > end or sample.importing:
            continue
        # The outermost, as a library may call the user's code back.
        inside = next((at for at, frame in enumerate(sample.frames) if frame.package == history.package), 0)
        callers = [frame for frame in sample.frames[:inside] if frame.origin == "user"]
        if history.package and callers and callers[-1].line:
            readings[callers[-1].file, callers[-1].line] += sample.readings
    for (file, line), count in readings.most_common(1):
        if count >= _DOMINANT_SHARE * sum(readings.values()):
            return Site(file, line, "called")
    return None
