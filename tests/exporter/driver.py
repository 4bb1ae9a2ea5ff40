"""A stand-in NVIDIA driver for the real binding. `nvml_stand_in.c` describes the scene's lines."""

import subprocess
from pathlib import Path

from jobmem_exporter.base.units import GIB
from tests.support import need


def device(uuid, used=0, total=80 * GIB, parent=-1, slice_id=0, error=0):
    return f"device {uuid} {parent} {slice_id} {used} {total} {error}"


def process(pid, size, row=0, kind="c"):
    return f"process {row} {kind} {pid} {size}"


class Driver:
    """Processes started after this find the library, and see each new scene at their next read."""

    def __init__(self, folder, monkeypatch, *compiler_options):
        folder.mkdir()
        self.scene = folder / "scene"
        source = Path(__file__).with_name("nvml_stand_in.c")
        library = folder / "libnvidia-ml.so.1"
        subprocess.run(
            [need("gcc", "gcc"), "-shared", "-fPIC", *compiler_options, "-o", library, source], check=True
        )
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
        monkeypatch.setenv("NVML_SCENE", str(self.scene))

    def show(self, *lines):
        draft = self.scene.with_suffix(".new")
        draft.write_text("".join(f"{line}\n" for line in lines))
        draft.replace(self.scene)

    def is_open(self):
        return self.scene.with_suffix(".open").exists()
