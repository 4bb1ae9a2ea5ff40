"""What is said of a Python leak that no growing container explains."""

from dataclasses import replace

import pytest

from jobmem_analysis.advice.recipes import FOR_GROWTH, first_that_fits
from jobmem_analysis.advice.recipes.situation import IN_A_WORKER, Situation
from jobmem_analysis.model.diagnosis import Explanation
from jobmem_analysis.model.inspection.contents import Contents, Portion, Trail, Variable
from jobmem_analysis.model.inspection.kept import KeptBlocks
from jobmem_analysis.model.inspection.stacks import Frame, Stack
from jobmem_analysis.reports.wording.contents import contents_lines
from jobmem_analysis.reports.wording.holders import holder_lines
from jobmem_analysis.reports.wording.kept import kept_lines
from jobmem_analysis.reports.wording.stacks import stack_statements
from tests.analysis.advice.test_recipes import LEAK, held, inside
from tests.analysis.evidence.test_census import BLOCKS, mechanism

SETUP = Frame("solver.so", None, "setup", "library", "solver")
KEPT = KeptBlocks((SETUP,), None, SETUP, 1, 0.8, False, 9, 9, 64)
FIT = Frame("models/fit.py", 3, "fit", "library", "models")
WRAPPED = replace(KEPT, frames=(FIT, SETUP), callee=FIT)
CALLED = replace(KEPT, site=Frame("job.py", 4, "<module>"))
NODES = Portion("tensorflow::NodeDef", 9, 900)
STALE = Contents(0, 1, 0, 100, 100, in_python=True, trails=(Trail("python", 1.0, ("str",)),))
IN_WORKERS = LEAK.nodes[0].findings[0]
FINDING = replace(IN_WORKERS, groups=(replace(IN_WORKERS.groups[0], role="main"),))


def advice(explanation):
    situation = Situation(LEAK.task, LEAK.nodes[0], replace(FINDING, explanation=explanation))
    return first_that_fits(FOR_GROWTH, situation).advice(situation).text


def traced(variable, *types):
    trail = Trail("python", 1.0, types, variable=Variable(variable, "job.py", 19))
    return Explanation(contents=Contents(0, 1, trails=(trail,)), gap="nothing-grew")


@pytest.mark.parametrize(
    ("explanation", "named"),
    [
        (Explanation(), "not found"),
        (Explanation(kept=(KEPT,)), "latest release of solver"),
        (Explanation(kept=(WRAPPED,)), "latest release of solver, or else of models"),
        (Explanation(mechanism="native", contents=Contents(0, 1, classes=(NODES,))), "outside the loop"),
        (Explanation(kept=(CALLED,), contents=STALE), "job.py:4 was not found. If your code keeps none"),
        (Explanation(mechanism="uncollectable-cycles"), "If a library does"),
        (inside("agents", "agents.Agent._ids"), "agents.Agent._ids"),
        (traced("tokenizer", "Tokenizer"), "`tokenizer` gathers memory"),
    ],
)
def test_a_leak_that_the_user_cannot_reach_gets_a_worker_that_ends(explanation, named):
    assert named in advice(explanation) and IN_A_WORKER in advice(explanation)


def test_the_variable_that_memory_was_traced_to_is_its_holder():
    explanation = traced("objects", "ndarray", "list")
    assert holder_lines(replace(FINDING, explanation=explanation))[0].startswith(
        "objects, a list, set at job.py:19"
    )
    assert "`del`" in advice(explanation)


def test_objects_are_not_said_to_be_referred_to_unless_a_referrer_was_found():
    lines = contents_lines(replace(FINDING, explanation=Explanation(contents=STALE)))
    assert lines == ["Python objects (nearly all)"]


def test_the_share_of_a_librarys_objects_is_given_only_if_it_is_most():
    def line(share):
        (holder,) = (explanation := inside("plots", "plots.figures")).holders
        explanation = replace(explanation, holders=(replace(holder, share=share),))
        return holder_lines(replace(FINDING, explanation=explanation))[0]

    assert "of the growth" not in line(0.4) and line(0.9).endswith("90% of the growth")


def test_small_items_that_keep_large_ones_are_replaced():
    assert "str(text)" in advice(held(linked_string="Text", used_later=True))
    assert "file's name" in advice(held(holder={"evidence": "length"}, used_later=True))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("c10::StorageImpl", "torch::autograd::generated::MulBackward0"), "autograd-graph"),
        (("arrow::PoolBuffer",), "native"),
        (("tiles::Block",), "library-cache"),
    ],
)
def test_an_arrays_own_pointer_to_its_data_shows_no_cache(classes, expected):
    trail = Trail("native", 1.0, (), classes, "libsome.so", package="some")
    assert mechanism(replace(BLOCKS, trails=(trail,))) == expected


@pytest.mark.parametrize(("share", "words"), [(0.45, "part"), (0.6, "part"), (0.85, "most"), (1.0, "most")])
def test_a_calls_share_is_given_in_words_that_a_sample_supports(share, words):
    (line,) = kept_lines(replace(FINDING, explanation=Explanation(kept=(replace(KEPT, share=share),))))
    assert f"; {words} of the growth;" in line and "%" not in line


def test_the_user_is_not_told_to_close_what_a_librarys_inner_function_makes():
    assert SETUP.function not in advice(Explanation(kept=(KEPT,)))


def test_lost_objects_go_by_the_line_that_made_them():
    kept = replace(KEPT, site=Frame("job.py", 14, "make"))
    text = advice(Explanation(mechanism="lost-references", kept=(kept,)))
    assert "made at job.py:14" in text and "is handed them" in text


@pytest.mark.parametrize(("site", "labels"), [(None, ["Doing"]), (Frame("job.py", 14, "make"), [])])
def test_a_stack_is_not_given_beside_the_line_that_made_the_kept_blocks(site, labels):
    kept = replace(KEPT, site=site)
    finding = replace(FINDING, explanation=Explanation(mechanism="lost-references", kept=(kept,)))
    doing = Stack("growth", 1, (Frame("job.py", 20, "make"),))
    node = replace(LEAK.nodes[0], findings=(finding,), stacks=(doing,))
    assert [label for label, _ in stack_statements(node)] == labels
