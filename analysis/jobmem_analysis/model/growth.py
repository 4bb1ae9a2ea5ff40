"""What `judge` finds in one series. Amounts are in the series' own unit: bytes, files or threads."""

from dataclasses import dataclass
from typing import Literal

from jobmem_analysis.model.change_point import ChangePoint

Verdict = Literal["leak", "inconclusive", "levelled-off", "stable"]
Shape = Literal["steady", "stepwise", "accelerating"]
SeenIn = Literal["curve", "epochs", "holder", "managed-heap", "forks"]
Severity = Literal["critical", "warning", "minor"]

GRAVEST_FIRST: tuple[Severity | None, ...] = ("critical", "warning", "minor", None)
WORST_FIRST: tuple[Verdict, ...] = ("leak", "inconclusive", "levelled-off", "stable")


@dataclass(frozen=True)
class Episode:
    """Growth that came to an end."""

    start_seconds: float
    end_seconds: float
    amount: float
    released: bool
    working_seconds: float
    """How long it grew, less any time for which the job was suspended."""
    stayed_level: bool = False
    """Whether it hardly moved from then to the end."""


@dataclass(frozen=True)
class Jump:
    """The last, sudden rise of a job that died for memory."""

    from_bytes: float
    level_seconds: float
    """How long it had been near that level."""
    start_seconds: float
    seconds: float
    """How long it took at most; it may have been quicker than the samples show."""


@dataclass(frozen=True)
class Growth:
    verdict: Verdict
    end_seconds: float
    """The end of the work, before any shutdown."""
    reason: str | None = None
    """A sentence on why. For `inconclusive`, it also says what would settle it."""
    onset_seconds: float | None = None
    rate_per_second: float | None = None
    """For a leak, the rate it goes on at. For `levelled-off`, the rate while it grew."""
    rate_range: tuple[float, float] | None = None
    """For a leak: the slowest and fastest rates that the evidence supports."""
    shape: Shape | None = None
    amount: float | None = None
    """How much it grew since the onset."""
    level: float | None = None
    """The fitted value at `end_seconds`."""
    swing: float = 0.0
    """For a leak: how far spikes and teeth reach above `level`. They meet a limit first."""
    from_start: bool = False
    """Whether growth ran from start-up to the end, as it also does while data is being loaded."""
    collapsed: bool = False
    """Whether it fell to under half after `end_seconds`, and nothing tells why."""
    episodes: tuple[Episode, ...] = ()
    change_points: tuple[ChangePoint, ...] = ()
    rule: str | None = None
    """The name of the rule that gave the verdict."""
    mechanism: str | None = None
    """Why it grows, where the evidence for the rule also shows that."""
    least_visible_rate_per_second: float | None = None
    """For `stable`: the slowest leak that would have shown."""
    jump: Jump | None = None
    until_seconds: float | None = None
    """When the growth that began at `onset_seconds` was last seen."""
    first_level: float | None = None
    """The fitted value after start-up."""
    seen_in: SeenIn = "curve"
    """What showed the growth. Under `managed-heap`, the rate and amount are the heap's."""
    follows_pace: bool = False
    """Whether it quickened only as the job got more CPU time, as when a busy machine frees up."""
    paused: bool = False
    """It stopped for a time, and then went on at the same pace."""
    rest_seconds: float = 0.0
    """For how long at the end it hardly rose, though that is too brief to show that it has stopped."""
    fading: bool = False
    """Whether its rate was dying away."""
    stage: str | None = None
    """The stage of a pipeline over whose life it was judged."""
    exited: bool = False
    """Whether that stage exited while the job went on, so that its growth leads nowhere."""

    @property
    def breaks_seconds(self) -> tuple[float, ...]:
        return tuple(each.seconds for each in self.change_points)

    @property
    def largest_episode(self) -> Episode:
        """The episode that `levelled-off` is about. Only for a growth that has episodes."""
        return max(self.episodes, key=lambda episode: episode.amount)


def growth_window(growth: Growth) -> tuple[float, float]:
    """Returns when the growth began, and when it was last seen."""
    if growth.until_seconds is not None:
        return growth.onset_seconds or 0.0, growth.until_seconds
    if growth.verdict != "leak" and growth.episodes:
        episode = growth.largest_episode
        return episode.start_seconds, episode.end_seconds
    return growth.onset_seconds or 0.0, growth.end_seconds
