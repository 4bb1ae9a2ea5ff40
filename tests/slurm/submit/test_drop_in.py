"""Ordinary submissions to real Slurm, plain and wrapped: the user can tell them apart only by our lines."""

import json
import re

import pytest

from tests.support import wait_for
from tests.support.lab_jobs import submit

DIRECTIVES = """#!/bin/bash -e
#SBATCH --job-name="two words" --mem=150M  # a remark

  # a comment between them
#SBATCH --comment='mine; $(id)' -t 7 -c2
printf '<%s>' "$@" "$(basename "$0")" $LINENO; echo
#SBATCH --mem=999M
cat "$0" | cksum; echo to stderr >&2; exit 3
"""
ENVIRONMENT = """#!/bin/bash
env | cut -d= -f1 | grep -v JOBMEM_ | sort; greet; umask; ls /proc/$$/fd; echo $SHLVL
ulimit -a | grep -v 'max memory size'  # That is the request.
grep -E 'Sig(Blk|Ign)' /proc/self/status
"""
OWN_FOLDER = """path=$(scontrol show job $SLURM_JOB_ID | sed -n 's/ *Command=//p')
cat "$(dirname "$path")/beside"; realpath "$path"
"""
STEPS = """srun -l hostname | sort
for part in 1 2 3 4; do srun -n1 -N1 --exact --mem=100M sh -c 'touch up$0
    until [ $(ls up? | wc -l) = 4 ]; do sleep 0.2; done; echo together' $part & done; wait
"""
SIGNAL = "trap 'echo caught; exit 5' USR1; scancel -b -s USR1 $SLURM_JOB_ID; sleep 100 & wait"
HET = "#SBATCH --mem=110M\n#SBATCH hetjob\n#SBATCH --mem=120M\nsrun --het-group=1 echo second"
TIGHT = "env | grep ^SLURM_MEM | sort; /usr/bin/python3 -c 'import time; time.sleep(3); bytearray({} << 20)'"
CASES = {
    "directives and arguments": (["job.sh", "a b", "", "--explain", "$x\n'"], {"script": DIRECTIVES}),
    "command line beats directives": (["--mem", "120M", "-Jmine", "./job.sh"], {"script": DIRECTIVES}),
    "variables beat directives": (["job.sh"], {"script": DIRECTIVES, "env": {"SBATCH_TIMELIMIT": 9}}),
    "abbreviated options": (["--job-n", "short", "--no-req", "--nice", "job.sh"], {"script": "echo $#"}),
    "PBS directives": (["job.sh"], {"script": "echo first\n#PBS -N pbs-name"}),
    "environment": (["job.sh"], {"script": ENVIRONMENT, "env": {"BASH_FUNC_greet%%": "() { echo hi; }"}}),
    "no export": (["--export=NONE", "job.sh"], {"script": 'echo "${W-unset}"; srun /bin/echo step'}),
    "wrap": (["--wrap", "echo 'a  b' $0 >&2\nno-such-command"], {}),
    "stdin": ([], {"input": DIRECTIVES}),
    "python": (
        ["job.sh", "x"],
        {"script": "#!/usr/bin/python3\n#SBATCH -n2\nimport sys; print(sys.argv[1:]); 1/0"},
    ),
    "script on the PATH": (["zcat", "--version"], {}),
    "script in the job's folder": (
        ["-Dsub", "-o../out", "-e../err", "job.sh"],
        {"script": "echo top", "files": {"sub/job.sh": "#!/bin/sh\necho sub"}},
    ),
    "its own folder": (["job.sh"], {"script": OWN_FOLDER, "files": {"beside": "found\n"}}),
    "input file": (["--input=data", "job.sh"], {"script": "cat", "files": {"data": "from a file\n"}}),
    "killed by a signal": (["job.sh"], {"script": "kill -SEGV $$"}),
    "own signal": (["--signal=B:USR1@30", "-t5", "job.sh"], {"script": SIGNAL}),
    "leftovers": (["job.sh"], {"script": "(sleep 200; echo late) & echo done"}),
    "two full nodes": (["-N2", "-n4", "--ntasks-per-node=2", "--mem=200M", "job.sh"], {"script": STEPS}),
    "array": (["--array=2-4:2", "job.sh"], {"script": "echo $SLURM_ARRAY_TASK_COUNT"}),
    "a tight fit": (["--mem=100M", "job.sh"], {"script": TIGHT.format(85)}),
    "a large tight fit": (["--mem=2000M", "job.sh"], {"script": TIGHT.format(1980)}),
    "a tight fit in the default": (["job.sh"], {"script": TIGHT.format(241)}),
    "a tight fit by the GPU": (["--mem-per-gpu=50M", "--gres=gpu:2", "job.sh"], {"script": TIGHT.format(85)}),
    "a tight component": (["--mem=100M", ":", "--mem=120M", "job.sh"], {"script": TIGHT.format(85)}),
    "heterogeneous": (["job.sh"], {"script": HET}),
}
MEMORY = re.compile(r"(?<=mem=)\d+(?=M)|(?<=MinMemoryNode=)\d+|(?<=MinMemoryCPU=)\d+")
FIELDS = (
    "JobName Nice JobState Requeue ExitCode TimeLimit NumNodes NumCPUs NumTasks CPUs/Task (?:Req)?TRES"
    " MinMemoryNode MinMemoryCPU OverSubscribe Comment StdIn"
)


@pytest.fixture(scope="module")
def pairs(lab):
    return {
        name: [submit(lab, "--error=err", *words, wrapped=wrapped, **rest) for wrapped in (False, True)]
        for name, (words, rest) in CASES.items()
    }


def seen_by_the_user(job):
    def plain(text):
        return re.sub(r"/spool/n\d/job\d+", "", text.replace(str(job.folder), ""))

    job.wait()
    shown = plain(job.run("scontrol", "show", "job", job.id).stdout)
    shown = shown.replace("365-00:00:00", "UNLIMITED")  # The backfill scheduler spells it so.
    fields = sorted(re.findall(rf"\b((?:{FIELDS.replace(' ', '|')})=.*?)(?= \S+=|$)", shown, re.MULTILINE))
    errors = [line for line in plain(job.log("err")).splitlines() if not line.startswith(("jobmem:", "  "))]
    return plain(job.log()), errors, fields, sorted(step for step in job.steps() if step[0] != "jobmem")


@pytest.mark.parametrize("name", CASES)
def test_a_wrapped_job_is_the_same_job(pairs, name):
    plain, wrapped = pairs[name]
    output, errors, fields, steps = seen_by_the_user(plain)
    *streams, raised, our_steps = seen_by_the_user(wrapped)
    assert (*streams, our_steps) == (output, errors, steps)
    assert [MEMORY.sub("", field) for field in raised] == [MEMORY.sub("", field) for field in fields]
    # Each node, or each CPU of tasks that Slurm may spread, gains 64M.
    before, after = (sorted(map(int, re.findall(r"mem=(\d+)M", str(each)))) for each in (fields, raised))
    gains = {new - old for old, new in zip(before, after, strict=True)}
    assert gains and gains <= ({0} if name == "PBS directives" else {64, 128})
    assert "tight" not in name or "JobState=COMPLETED" in raised
    assert re.fullmatch(r"jobmem: the run ID is (\S+)\. Report: jobmem report \1\n", wrapped.stderr)
    assert re.search(r"^jobmem: Job \S+ (completed|failed) after", wrapped.log("err"), re.MULTILINE)
    assert "unrecorded" not in wrapped.log("err")


def test_raising_a_request_takes_no_job_id(lab):
    first, second = (submit(lab, "--wrap=true") for _ in range(2))
    assert int(second.id) == int(first.id) + 1


def test_wait_gives_the_jobs_status_and_the_run_id_reaches_every_task(lab):
    script = "srun -N2 /usr/bin/printenv SLURM_JOBMEM_RUN_ID; echo $JOBMEM_RUN_ID; exit 4"
    folder = lab.folder()
    words = ["jobmem", "sbatch", "-WN2", "--run-id=wide", "--export=NONE", "-oout", "-eerr", "--wrap", script]
    result = lab.run(*words, cwd=folder, env={"JOBMEM_DIR": folder / "runs"}, check=False)
    assert (result.returncode, (folder / "out").read_text()) == (4, "wide\n" * 3)
    assert re.fullmatch(r"Submitted batch job \d+\n", result.stdout)
    assert sorted(path.name.split(".")[1] for path in folder.glob("runs/wide/*.jsonl")) == ["n1", "n2"]


def test_a_queued_job_waits_for_its_dependency_and_keeps_its_text(lab):
    first = submit(lab, "--hold", "--wrap", "true")
    second = submit(lab, f"--dependency=afterok:{first.id}", "--run-id=later", "job.sh", script="echo old")
    (second.folder / "job.sh").write_text("#!/bin/sh\necho new\n")
    assert "may still be queued" in second.run("jobmem", "report", "later", check=False).stderr
    first.run("scontrol", "release", first.id)
    assert (second.wait(), second.log().split("\n")[0]) == (["COMPLETED"], "old")


def test_hostile_names_stay_text(lab):
    text = "../'\"$(touch pwned)`touch pwned`<script>=1+1 %s"
    name = f"{text}\njobmem: forged\x1b[2J"
    job = submit(
        lab,
        "-N2",
        "--run-id",
        text,
        "-J",
        name,
        "$(touch pwned)\n'.sh",
        files={"$(touch pwned)\n'.sh": "#!/bin/sh\nsleep 3"},
    )
    assert job.wait() == ["COMPLETED"]
    assert job.report(text)["run_id"] == job.report()["run_id"] == text
    assert json.loads(job.run("jobmem", "list", "--json").stdout)[0]["name"] == name
    shown = (
        job.log()
        + job.run("jobmem", "list").stdout
        + job.run("sh", "-c", job.stderr.split("Report: ")[1]).stdout
    )
    assert "\x1b" not in shown and "\njobmem: forged" not in shown
    assert not list(job.folder.parent.rglob("pwned")) and len(list((job.folder / "runs").iterdir())) == 1


@pytest.mark.parametrize(
    ("words", "script"),
    [
        (["--partition=none", "job.sh"], "true"),
        (["--no-such-option", "job.sh"], "true"),
        (["missing.sh"], None),
        (["grow.py"], None),
        (["job.sh"], "#!/bin/sh\r\ntrue\r\n"),
        (["--wrap=true", "job.sh"], "true"),
        ([], None),
    ],
)
def test_a_refusal_is_sbatchs_own_and_leaves_no_run(lab, words, script):
    plain, wrapped = (submit(lab, *words, script=script, wrapped=w, check=False) for w in (False, True))
    assert (wrapped.id, wrapped.stderr) == ("", plain.stderr) and plain.stderr
    assert not list(wrapped.folder.glob("runs/*"))


def test_a_folder_that_the_nodes_cannot_write_costs_a_line_and_not_the_job(lab):
    runs = lab.folder()
    lab.run("mount", "-t", "tmpfs", "-o", "ro", "none", runs, user="root", host="n2")
    only_n2 = submit(lab, "-wn2", "job.sh", script="echo ran", env={"JOBMEM_DIR": runs})
    both = submit(lab, "-N2", "job.sh", script="echo ran; sleep 1", env={"JOBMEM_DIR": runs})
    nowhere = submit(lab, "job.sh", script="echo ran; sleep 1", env={"JOBMEM_DIR": "/etc/runs"})
    assert "cannot write in /etc/runs/" in nowhere.stderr
    for job in (only_n2, both, nowhere):
        assert job.wait() == ["COMPLETED"]
        assert "ran\n" in job.log() and job.log().count("cannot write the recording in") == 1
    report = lab.run("jobmem", "report", both.id, env={"JOBMEM_DIR": runs}).stdout
    assert "No recording came from 1 of the job's 2 nodes" in report


def test_nodes_without_jobmem_still_run_the_job(lab):
    folder = lab.folder()
    lab.run("python", "-m", "venv", "--without-pip", "venv", cwd=folder)
    lab.run("mount", "-t", "tmpfs", "none", folder / "venv", user="root", host="n2")
    path = lab.run("python", "-c", "import sys; print(':'.join(sys.path[1:]))").stdout.strip()

    def submitted(*words):
        words = ["venv/bin/python", "-m", "jobmem", "sbatch", "--parsable", "-o%j", *words, "--wrap=echo ran"]
        job_id = lab.run(*words, cwd=folder, env={"PYTHONPATH": path, "JOBMEM_DIR": folder}).stdout.strip()
        return job_id, folder / job_id

    for (job_id, log), line in (
        (submitted("-wn2"), "jobmem: cannot start on this node, so the job runs unrecorded.\nran\n"),
        (submitted("-N2"), "jobmem: 1 node may go unrecorded ("),
    ):
        assert lab.wait(job_id) == ["COMPLETED"]
        assert wait_for(log.read_text, "the log").startswith(line) and "ran\n" in log.read_text()
