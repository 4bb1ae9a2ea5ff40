"""Each of Yama's settings, on Debian's kernel in a virtual machine, without the right to trace."""

import json
import os
import shlex
import subprocess
import sys

import pytest

import jobmem
from jobmem_slurm.common.options import Options
from tests.support import ROOT, need, need_root

# A job's script starts one Python itself. The other stands for a task of srun: it has the job's environment
# and cgroup, but another parent.
GUEST = """
job() {
    echo $1 > /proc/sys/kernel/yama/ptrace_scope
    local group=/sys/fs/cgroup/slurmstepd.scope/job_$2 saved=$OUT/environment.$1
    mkdir -p $group; echo +memory > $group/../cgroup.subtree_control
    inside() { echo $BASHPID > $group/cgroup.procs; exec setpriv --bounding-set -sys_ptrace "$@"; }
    SLURM_JOB_ID=$2 SLURM_JOB_END_TIME=1 inside $0 $OUT/supervise.$1 \\
        bash -c "export -p > $saved.new; mv $saved.new $saved; exec $PYTHON $OUT/child.py" &
    until [ -e $saved ]; do sleep 0.2; done
    (. $saved; SLURM_STEP_ID=0 inside $PYTHON $OUT/task.py) &
    for wanted in "${@:3}"; do
        until grep -qs "$wanted" $OUT/runs/yama$1/*.inspection; do sleep 0.5; done
    done
    echo 1 > $group/cgroup.kill; wait
}
PYTHON=$1
job 0 10 '"child.py",2' '"task.py",5' '"task.py",4'
job 1 11 '"child.py",2' '"task.py",5' '"task.py",4'
job 2 12 unread
job 3 13 unread
"""
FILES = {
    "child.py": "import time\ntime.sleep(1000)",
    "task.py": "import os, time\npid = os.fork()\nif not pid:\n    time.sleep(1000)\nos.wait()",
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    need_root("to start the virtual machine")
    need("qemu-system-x86_64", "qemu-system-x86")
    folder = tmp_path_factory.mktemp("yama")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    for scope in range(4):
        supervisor = Options("job", "/run/out/runs", f"yama{scope}").supervisor_command()
        (folder / f"supervise.{scope}").write_text(f'exec {shlex.join(supervisor)} -- "$@"')
    command = [ROOT / "tests/lab/cgroup2-vm", "bash", "-c", GUEST, "bash", sys.executable]
    subprocess.run(command, env=os.environ | {"OUT": str(folder)}, stdin=subprocess.DEVNULL, check=True)
    return folder


def track_at(out, scope, monkeypatch):
    monkeypatch.setenv("PATH", "")  # No sacct knows these jobs.
    return jobmem.load(out / f"runs/yama{scope}").tasks[0].tracks[0]


@pytest.mark.lab
@pytest.mark.parametrize("scope", [0, 1])
def test_descendants_tasks_and_their_forks_are_read(out, scope, monkeypatch):
    seen = {(s.frames[0].file, s.frames[0].line) for s in track_at(out, scope, monkeypatch).inspection.stacks}
    assert seen >= {("child.py", 2), ("task.py", 4), ("task.py", 5)}
    assert ("PYTHONPATH" in (out / f"environment.{scope}").read_text()) == (scope == 1)


@pytest.mark.lab
@pytest.mark.parametrize("scope", [2, 3])
def test_where_the_site_forbids_it_there_is_no_hook_and_only_the_curve(out, scope, monkeypatch):
    track = track_at(out, scope, monkeypatch)
    assert len(track.job) and not track.inspection.stacks
    assert "PYTHONPATH" not in (out / f"environment.{scope}").read_text()
    data = json.loads(json.dumps(jobmem.diagnose(jobmem.load(out / f"runs/yama{scope}")).to_dict()))
    assert [(each["reason"], each["detail"]) for each in data["unread"]] == [("yama", str(scope))]
