"""How much growth is enough to matter, for each kind of quantity."""

from dataclasses import dataclass

from jobmem_exporter.base.units import MIB

DAY_SECONDS = 86_400
# A large job can lose gigabytes a day and still grow by a small share while it is watched. Such growth
# counts from a quarter of the usual share, if it is many times `least` and adds a tenth in a day.
BRISK_SHARE_FACTOR = 0.25
BRISK_LEAST_FACTOR = 8
BRISK_SHARE_PER_DAY = 0.1
# Healthy heaps creep for about this long after a start-up or a fill, so briefer growth must be larger.
SETTLING_SECONDS = 45.0
SETTLING_SHARE_FACTOR = 4
SETTLING_LEAST_FACTOR = 3


@dataclass(frozen=True)
class Scale:
    least: float
    """Less than this is the ordinary settling of a runtime."""
    share: float
    """Of the level. Less than this is lost in the margin of any request."""
    steps: int
    """Fewer steps than this are phases of the work, not a habit."""

    def enough(self, level: float, seconds: float) -> float:
        """The smallest growth that matters, on top of `level` and over `seconds`."""
        brisk = max(
            BRISK_LEAST_FACTOR * self.least,
            BRISK_SHARE_FACTOR * self.share * level,
            BRISK_SHARE_PER_DAY * level * seconds / DAY_SECONDS,
        )
        settling = min(SETTLING_LEAST_FACTOR * self.least, SETTLING_SHARE_FACTOR * self.share * level)
        return max(self.least, min(self.share * level, brisk), settling * (seconds < SETTLING_SECONDS))


# Interpreters and malloc take arenas of about 1 MiB, and a few arrive late in any run.
BYTES = Scale(least=4 * MIB, share=0.02, steps=4)
# A caching allocator takes blocks of 2 to 20 MiB whenever a batch sets a record, and keeps them.
GPU_BYTES = Scale(least=64 * MIB, share=0.04, steps=6)
# Pools of threads, connections and workers open a handful on demand.
COUNT = Scale(least=8, share=0.1, steps=4)
