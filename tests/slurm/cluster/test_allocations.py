"""Less common ways in which a job holds its nodes, or loses one."""

from tests.support import wait_for
from tests.support.lab_jobs import submit


def nodes_recorded(job):
    return {path.name.split(".")[1] for path in job.folder.glob("runs/*/*.jsonl")}


def test_srun_is_followed_from_sallocs_interactive_step(lab):
    """The step that salloc starts where a site sets `use_interactive_step`."""
    folder = lab.folder()
    shell = ["srun", "--interactive", "--preserve-env"]
    command = ["jobmem", "run", "--run-id=a", "--", "srun", "sleep", "1"]
    lab.run("salloc", "-N2", *shell, *command, cwd=folder, env={"JOBMEM_DIR": folder})
    assert {path.name.split(".")[1] for path in folder.glob("a/*.jsonl")} == {"n1", "n2"}


def test_a_node_that_fails(lab):
    job = submit(lab, "-N2", "--no-requeue", "--wrap", "srun sleep 300")
    wait_for(lambda: nodes_recorded(job) == {"n1", "n2"}, "both recorders", 120)
    try:
        lab.run("scontrol", "update", "nodename=n2", "state=down", "reason=test", user="root")
        assert job.wait() == ["NODE_FAIL"]
    finally:
        # Refused if the node has come back by itself.
        lab.run("scontrol", "update", "nodename=n2", "state=resume", user="root", check=False)
    job.steps()
    assert job.report()["ending"] == "node-failure"
    usable = ("sinfo", "-h", "--responding", "-n", "n2", "-t", "idle,mixed", "-o", "%N")
    wait_for(lambda: lab.run(*usable).stdout.strip(), "the node to return", 150)
