"""Every number that the verdict and its severity turn on. docs/method.md says how they are used."""

from jobmem_exporter.base.units import GIB, MIB

# Growth of this share of the level is worth a mention when it has stopped, and is large while it lasts.
NOTABLE_SHARE = 0.1
# Large growth is also this many bytes, and the second figure is large on any level.
LARGE_BYTES = (100 * MIB, 4 * GIB)
# Held memory stops a little short of the limit, since the job's code stays in the cache.
NEAR_LIMIT = 0.9
