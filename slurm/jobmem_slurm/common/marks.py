"""Labels a moment from inside a job, by a datagram to its recorder: no file, and no waiting."""

import os
import socket
import struct
import time
from contextlib import suppress

CHANNEL_VARIABLE = "JOBMEM_MARKS"
# Slurm passes its own prefix on to every task, whatever `--export` says.
CHANNEL_VARIABLES = (CHANNEL_VARIABLE, f"SLURM_{CHANNEL_VARIABLE}")
LONGEST_MARK = 200
# A job that marks every step may not fill its recording: after the first so many, one a minute is kept.
_FIRST_MARKS, _SECONDS_PER_MARK = 2000, 60.0
_CREDENTIALS = struct.Struct("iII")


def clock() -> float:
    """Never steps, runs on through a suspend, and is the same for all processes of a node."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def mark(text: object) -> None:
    """Label this moment in the job's report, as in `mark("epoch 3")`. Outside a job it does nothing."""
    channel = os.environ.get(CHANNEL_VARIABLES[0]) or os.environ.get(CHANNEL_VARIABLES[1])
    if channel:
        message = f"{clock()} {str(text)[:LONGEST_MARK]}".encode(errors="replace")
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(message, socket.MSG_DONTWAIT, f"\0{channel}")


class MarkListener:
    def __init__(self, channel: str, origin: float) -> None:
        self._origin, self._kept = origin, 0
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with suppress(OSError):  # Marks are not worth the recording.
            self.socket.bind(f"\0{channel}")

    def receive(self, most: int = 64) -> list[tuple[float, str]]:
        """The waiting marks, with their times. Any user of the node could send one; only ours count."""
        marks = []
        for _ in range(most):
            try:
                message, ancillary, _, _ = self.socket.recvmsg(1024, socket.CMSG_SPACE(_CREDENTIALS.size))
            except BlockingIOError:
                break
            now = clock() - self._origin
            ours = any(_CREDENTIALS.unpack(data)[1] == os.getuid() for _, _, data in ancillary)
            if ours and self._kept < _FIRST_MARKS + now / _SECONDS_PER_MARK:
                sent, _, text = message.decode(errors="replace").partition(" ")
                with suppress(ValueError):
                    marks.append(
                        (round(max(0.0, min(now, float(sent) - self._origin)), 3), text[:LONGEST_MARK])
                    )
                    self._kept += 1
        return marks
