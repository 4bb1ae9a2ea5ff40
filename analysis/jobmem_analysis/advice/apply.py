"""Adds to a node's diagnosis what it needs and what to try."""

from dataclasses import replace

from jobmem_analysis.advice.recipes import advise
from jobmem_analysis.advice.request import full_bytes, required_bytes
from jobmem_analysis.advice.workers import crowd
from jobmem_analysis.causes.blind_spots import work_elsewhere
from jobmem_analysis.model.diagnosis import Advice, NodeDiagnosis
from jobmem_analysis.model.run import Task


def advised(task: Task, node: NodeDiagnosis, source: str) -> NodeDiagnosis:
    node = replace(node, full_bytes=full_bytes(node), crowd=crowd(task, node))
    if not (work_elsewhere(node.track) or node.track.partial):
        node = replace(node, required_bytes=required_bytes(task, node, source == "recording"))
    if node.crowd and node.verdict != "leak" and node.mechanism in (None, "spike"):
        node = replace(node, mechanism="too-many-workers")
    findings = []
    for finding in node.findings:
        advice = advise(finding)
        findings.append(replace(finding, advice=advice.text, guide=advice.guide))
    chosen = [f for f in findings if f.verdict == "leak"] or findings[:1]
    tries = [Advice("", f.advice, f.guide or "kept-results") for f in chosen]
    if task.ending == "oom-kill" and node.verdict != "leak":
        text = "ask for more, or hold less at once: a smaller batch, or data read in parts"
        tries.insert(0, Advice("", text, "request-too-small"))
    return replace(node, findings=tuple(findings), advice=tuple(dict.fromkeys(tries)))
