"""Runs the recipes of docs/analysis.md on the real trackers, offline, and reads back what each stored.

Usage: python -m benchmarks.trackers PYTHON, where PYTHON has mlflow, tensorboard, tensorboardX and wandb.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jobmem
from tests.support import JOBMEM, ROOT

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}
# Each sets `curve`, `words` and `version` from the tracker's own files.
READ_BACK = {
    "mlflow": """
client = mlflow.MlflowClient()
stored = client.get_run(mlflow.last_active_run().info.run_id)
curve = [metric.value for metric in client.get_metric_history(stored.info.run_id, "memory/held_gib")]
assert [file.path for file in client.list_artifacts(stored.info.run_id)] == ["memory.html"]
words, version = stored.data.tags["memory/verdict"], mlflow.__version__
""",
    "tensorboardX": """
from tensorboard import __version__ as version
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator("logs/memory").Reload()
curve = [event.value for event in events.Scalars("memory/held_gib")]
words = events.Tensors("memory/headline/text_summary")[0].tensor_proto.string_val[0].decode()
""",
    "wandb": """
from wandb.proto.wandb_internal_pb2 import Record
# The file is LevelDB's log: blocks of 32 KiB, and in them parts that each follow a checksum, length and type.
data, stored = next(pathlib.Path("wandb").glob("offline-*/*.wandb")).read_bytes(), []
place, whole = 7, b""
while place + 7 <= len(data):
    if 32768 - place % 32768 < 7:
        place += 32768 - place % 32768
    length, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
    whole, place = whole + data[place + 7 : place + 7 + length], place + 7 + length
    if kind in (1, 4):
        record, whole = Record.FromString(whole), b""
        stored.append(record)
def named(items, key):
    return [json.loads(each.value_json) for each in items if (each.key or "/".join(each.nested_key)) == key]
curve = named([each for record in stored for each in record.history.item], "memory/held_gib")
assert list(pathlib.Path("wandb").glob("offline-*/files/media/html/memory/*.html"))
words = named([each for record in stored for each in record.summary.update], "memory/verdict")[-1]
version = wandb.__version__
""",
}


def main(python):
    page = (ROOT / "docs" / "analysis.md").read_text(encoding="utf-8").partition("## MLflow")[2]
    export, common, *recipes = re.findall(r"```\w+\n(.*?)```", page.partition("\n## ")[0], re.S)
    recording = ROOT / "analysis" / "notebooks" / "recordings" / "overnight"
    job = jobmem.load(recording).job
    expected = job.groupby(job["time_s"].astype(int))["held_bytes"].max() / 2**30
    for (name, read_back), recipe in zip(READ_BACK.items(), recipes, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "runs").mkdir()
            Path(folder, "runs", "overnight").symlink_to(recording)
            path = f"{Path(JOBMEM).parent}:{os.environ['PATH']}"
            environment = OFFLINE | {"PATH": path, "HOME": folder, "JOBMEM_DIR": f"{folder}/runs"}
            subprocess.run(["sh", "-ec", export], cwd=folder, env=environment, check=True)
            program = f"{common}{recipe}{read_back}print(json.dumps([curve, words, version]))"
            done = subprocess.run([python, "-c", program], cwd=folder, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        curve, words, version = json.loads(done.stdout.splitlines()[-1])
        assert abs(expected - curve).max() < 1e-6 and "leak" in words.lower(), (curve, words)
        print(f"{name} {version}: {len(curve)} points and the verdict came back as they were recorded")


if __name__ == "__main__":
    main(*sys.argv[1:] or [sys.executable])
