import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_exporter.base.errors import InputError
from jobmem_slurm.submit.sbatch_arguments import split

SITE = {"--container-image": True, "--part": True, "--pars": False, "--x11": False}


@pytest.mark.parametrize(
    "before",
    [
        "",
        "--mem 1G -t5 -J name --parsable",
        "--comment --explain -J --run-id",
        "-WQJ name -vvN2 -k -koff",
        "--exclusive --nice --exclusive=user",
        "--container-image img.sqsh --x11 --part main --pars --new=1",
        "-n1 : -n 2 --mem=1G",
        "--mem=1G --",
    ],
)
def test_the_script_is_found_and_its_arguments_are_left_alone(before):
    words = [*shlex.split(before), "job.sh", "--explain", "--wrap", ":", "-h"]
    line = split(words, SITE.get)
    assert (line.words, line.ours, line.submits, line.wrap_at) == (words, [], True, None)
    assert line.script_at == len(words) - 5


def test_our_options_may_stand_anywhere_before_the_script():
    line = split(shlex.split("--mem=1G --run-id -x -W --explain --interval=2 job.sh"), SITE.get)
    assert line.ours == ["--run-id", "-x", "--explain", "--interval=2"]
    assert line.words == ["--mem=1G", "-W", "job.sh"]


@pytest.mark.parametrize("words", ["--wrap 'a b'", "--wrap=x --wr='a b' -W", "--wrap 'a b' : -n2"])
def test_the_last_wrap_counts(words):
    line = split(shlex.split(words), SITE.get)
    assert (line.words[line.wrap_at], line.script_at, line.submits) == ("a b", None, True)


@pytest.mark.parametrize(
    "words",
    [
        "--usage",
        "-V",
        "--test-only job.sh",
        "--unknown job.sh",
        "-y",
        "--mem",
        "--external",
        "--wrap x job.sh",
    ],
)
def test_what_submits_nothing_is_left_to_sbatch(words):
    assert not split(shlex.split(words), SITE.get).submits


@pytest.mark.parametrize("words", ["-D sub", "-WDsub", "--chdir=sub", "-D x --chdir sub -J -Dy", "--chd=sub"])
def test_the_jobs_folder_is_noted_as_the_script_is_looked_for_there(words):
    assert split(shlex.split(words), SITE.get).chdir == "sub"


def test_a_missing_value_of_ours_is_named():
    with pytest.raises(InputError, match="--run-id needs a value"):
        split(["--run-id"])


WORDS = st.sampled_from(["--", "-", ":", "--wrap", "--wrap=", "--=", "-J", "-W", "--explain", "--part"])


@given(st.lists(WORDS | st.text()))
def test_any_command_line_is_split_without_losing_a_word(words):
    line = split(words, SITE.get)
    assert len(line.words) + len(line.ours) >= len(words)
    assert all(at is None or at < len(line.words) for at in (line.script_at, line.wrap_at))
