from jobmem_analysis.model.phases import Phase, Visit
from jobmem_analysis.reports.wording.phases import itemised


def test_only_marked_visits_become_phases_of_their_own():
    def names(source, *labels):
        visits = tuple(Visit(label, source, at, at + 1, 100, 10) for at, label in enumerate(labels))
        return [phase.name for phase in itemised([Phase("step", visits)])]

    assert names("mark", "step 1", "step 2") == ["step 1", "step 2"]
    assert names("stack", "step", "step") == ["step"]
