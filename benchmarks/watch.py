"""The CPU time that `jobmem watch` takes on a week's recording that keeps growing, beside `jobmem report`."""

import os
import pty
import resource
import subprocess
import tempfile
import threading
import time

import psutil

from tests.support import JOBMEM, recordings
from tests.support.scenes import WEEK

SECONDS, ROW_SECONDS = 120, 5


def drain(terminal, drawn):
    try:
        while data := os.read(terminal, 1 << 16):
            if b"Memory" in data:
                drawn.set()
    except OSError:
        pass


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"JOBMEM_DIR": folder, "TERM": "xterm"}
        path = recordings.record(lambda seconds: [900 + seconds / 100] * 33, WEEK, every=60)
        with open(path, "r+b") as file:
            *kept, _end = file.readlines()
            kept, rows = kept[: -SECONDS // ROW_SECONDS], kept[-SECONDS // ROW_SECONDS :]
            file.truncate(sum(map(len, kept)))
        subprocess.run([JOBMEM, "report"], check=True, stdout=subprocess.DEVNULL)
        report_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        terminal, inside = pty.openpty()
        watch, drawn = psutil.Popen([JOBMEM, "watch"], stdout=inside), threading.Event()
        threading.Thread(target=drain, args=(terminal, drawn), daemon=True).start()
        try:
            assert drawn.wait(300)
            first_seconds = sum(watch.cpu_times()[:2])
            for row in rows:
                with open(path, "ab") as file:
                    file.write(row)
                time.sleep(ROW_SECONDS)
            share = (sum(watch.cpu_times()[:2]) - first_seconds) / SECONDS
            resident_mib = watch.memory_info().rss / 2**20
        finally:
            watch.kill()
        print(f"A week of 33 processes, {os.path.getsize(path) / 2**20:.0f} MiB")
        print(f"  jobmem report: {report_seconds:.1f} s of CPU")
        print(f"  jobmem watch: {first_seconds:.1f} s to its first screen, then {share:.1%} of a core")
        print(f"  in {resident_mib:.0f} MiB")


if __name__ == "__main__":
    main()
