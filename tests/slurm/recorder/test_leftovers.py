import subprocess

import pytest

from tests.slurm.wrapped import command, lines

POOL = "import multiprocessing as m\nwith m.get_context({!r}).Pool(1) as pool: pool.apply(int)"
# It follows its parent half a second later.
HELPER = (
    "import subprocess as s; s.Popen(['sh', '-c', 'cat; sleep 0.5'], stdin=s.PIPE); import os; os._exit(0)"
)


@pytest.mark.parametrize("program", [POOL.format("spawn"), POOL.format("forkserver"), HELPER])
def test_helpers_that_follow_their_parent_are_not_left_running(runs_folder, program):
    subprocess.run(command(program), check=True, capture_output=True)
    assert lines(runs_folder) and not [line for line in lines(runs_folder) if "left" in str(line)]
