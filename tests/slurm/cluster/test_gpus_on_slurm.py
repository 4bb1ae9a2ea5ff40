"""Two-node GPU jobs. Slurm and its device limits are real; the driver is a stand-in that obeys them."""

import pytest

from jobmem_analysis.readers.recording.assembly import read_recordings
from jobmem_exporter.base.units import GIB
from jobmem_exporter.recording.store import recordings_in
from tests.exporter.driver import Driver
from tests.support.lab_jobs import Job, submit
from tests.support.lab_site import open_folder

DEVICES = "/run/slurm-lab/dev"  # Each node has its own.
# Puts 1 GiB on each GPU that the task can open, and stays until its node's recording shows that.
TASK = f"""
import glob, os, sys, time
node, scene = os.environ["SLURMD_NODENAME"], os.environ["NVML_SCENE"]
mine = [n for n in range(8) if os.access(f"{DEVICES}/nvidia{{n}}", os.R_OK)]
print("opens", node, *mine, flush=True)
with open(scene, "a") as file:
    file.write("".join(f"process {{n}} c {{os.getpid()}} {GIB}\\n" for n in mine))
awaited = sys.argv[1:] or [f"GPU-{{n}}" for n in mine]
for _ in range(600):
    text = "".join(open(path).read() for path in glob.glob(f"runs/*/*.{{node}}.*.jsonl"))
    if all(word in text for word in awaited):
        break
    time.sleep(0.1)
"""
SCENE = "".join(f"device GPU-{n} -1 0 0 {80 * GIB} 0\nfile {DEVICES}/nvidia{n}\n" for n in range(8))
# An srun that will not give the recorders GPUs, as a site's filter might not.
REFUSING = """#!/bin/sh
case "$*" in *--job-name=jobmem*--gres=gpu* | *--job-name=jobmem*--gpus=*)
    echo "srun: error: refused" >&2; exit 1;;
esac
exec /usr/bin/srun "$@"
"""
# The options, and how many GPUs the job then has in all.
REQUESTS = {
    "gres": ("--gres=gpu:2", 4),
    "per-node": ("--gpus-per-node=a100:2", 4),
    "per-task": ("--gpus-per-task=1 --ntasks=4 --ntasks-per-node=2", 4),
    "total": ("--gpus=16", 16),
    "uneven-total": ("--gpus=a100:11", 11),
    "components": ("-N1 --gpus=1 : -N1 --gpus-per-task=1 --ntasks=2", 3),
}


@pytest.fixture(scope="module")
def jobs(lab):
    with open_folder() as folder, pytest.MonkeyPatch.context() as patch:
        Driver(folder / "driver", patch)
        (folder / "srun").write_text(REFUSING)
        (folder / "srun").chmod(0o755)
        (folder / "task.py").write_text(TASK)

        def driver(name):
            scene = f"{DEVICES}/{folder.name}-{name}"
            for node in ("n1", "n2"):
                lab.run("tee", scene, input=SCENE, host=node)
            return {"LD_LIBRARY_PATH": folder / "driver", "NVML_SCENE": scene}

        def start(options, command, **where):
            return submit(lab, "-N2", *options.split(), "job.sh", script=command, **where)

        task = f"python {folder}/task.py"
        found = {
            name: start(
                options, f"srun {'--het-group=0,1' * (':' in options.split())} {task}", env=driver(name)
            )
            for name, (options, _) in REQUESTS.items()
        }
        each = f"srun jobmem run -- {task}"
        found["ranks"] = start(REQUESTS["per-task"][0], each, wrapped=False, env=driver("ranks"))
        refused = f"PATH={folder}:$PATH jobmem run -- srun -w n2 -N1 {task} 'may open none'"
        found["refused"] = start("--gres=gpu:1", refused, wrapped=False, env=driver("refused"))
        found["no-driver"] = start("--gres=gpu:1", f"srun env NVML_SCENE=/dev/null {task} 'no NVIDIA'")

        def from_the_login_node():
            home = lab.folder()
            command = f"salloc -N2 --gpus=11 jobmem run -- srun {task} >out 2>&1"
            lab.run("sh", "-c", command, cwd=home, env=driver("salloc") | {"JOBMEM_DIR": home / "runs"})
            return Job(lab, home, "", "")

        yield found | {"salloc": from_the_login_node}


def tracks(job):
    (folder,) = (job.folder / "runs").iterdir()
    (task,) = read_recordings(recordings_in(folder), ask_sacct=False).tasks
    return {track.node: track for track in task.tracks}


def check_every_gpu_is_recorded(job, count):
    lines = [line.split()[1:] for line in job.log().splitlines() if line.startswith("opens")]
    opened = {(node, f"GPU-{number}") for node, *numbers in lines for number in numbers}
    assert len(opened) == count, job.log()
    recorded = {(node, uuid) for node, track in tracks(job).items() for uuid in track.gpus["uuid"]}
    assert recorded == opened and "unrecorded" not in job.log()
    assert not [note for track in tracks(job).values() for note in track.notes if "GPU" in note]


@pytest.mark.parametrize("name", REQUESTS)
def test_the_jobs_steps_get_their_gpus_and_each_is_recorded(jobs, name):
    assert set(jobs[name].wait()) == {"COMPLETED"}
    check_every_gpu_is_recorded(jobs[name], REQUESTS[name][1])


def test_a_rank_with_one_gpu_of_the_nodes_misses_none(jobs):
    jobs["ranks"].wait()
    check_every_gpu_is_recorded(jobs["ranks"], 4)


def test_a_node_is_recorded_without_its_gpus_if_they_are_refused(jobs):
    jobs["refused"].wait()
    other = tracks(jobs["refused"])["n2"]
    assert len(other.job) and any("may open none of the job's GPUs" in note for note in other.notes)


def test_gpus_with_no_nvidia_driver_are_said_to_be_missing(jobs):
    jobs["no-driver"].wait()
    for node in ("n1", "n2"):
        assert any("no NVIDIA driver" in note for note in tracks(jobs["no-driver"])[node].notes)


def test_other_nodes_may_have_different_numbers_of_gpus(jobs):
    check_every_gpu_is_recorded(jobs["salloc"](), 11)
