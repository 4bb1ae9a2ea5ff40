"""What to try, and where the guide says more."""

from jobmem_analysis.model.diagnosis import NodeDiagnosis

GUIDE = "docs/diagnoses.md"


def try_lines(node: NodeDiagnosis) -> list[str]:
    return [advice.text for advice in node.advice]


def guide_lines(node: NodeDiagnosis) -> list[str]:
    return [f"jobmem guide {advice.guide}  ({GUIDE}#{advice.guide})" for advice in node.advice[:1]]
