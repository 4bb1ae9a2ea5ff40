"""What to try: one table of recipes, of which the first that fits the evidence is given.

No recipe tells a user to empty a library's internals, or data that the source goes on to read.
"""

import math
from dataclasses import replace

from jobmem_analysis.advice.recipes import (
    compiled,
    curves,
    gpu,
    holders,
    libraries,
    managed_heaps,
    native,
    r,
    stages,
    traced,
)
from jobmem_analysis.advice.recipes.situation import Recipe, Situation

# With this share of the limit free inside an allocator, giving it back comes before asking for more.
_FREE_SHARE = 1 / 3


def _if_much_of_the_limit_is_free(recipe: Recipe) -> Recipe:
    def fits(e: Situation) -> object:
        idle_bytes = e.node.retained.idle_bytes if e.node.retained else 0
        return idle_bytes > _FREE_SHARE * (e.node.limit_bytes or math.inf) and recipe.fits(e)

    return replace(recipe, fits=fits)


FOR_GROWTH = (
    *managed_heaps.RECIPES,
    compiled.RESERVED,
    *r.FOR_GROWTH,
    *libraries.RECIPES,
    *gpu.FOR_GROWTH,
    *holders.RECIPES,
    *traced.RECIPES,
    *compiled.RECIPES,
    *native.RECIPES,
    *curves.RECIPES,
)
FOR_THE_JOB = (
    *gpu.SHORTAGES,
    managed_heaps.HEAP_LIMIT,
    compiled.RESERVED,
    *r.SHORTAGES,
    stages.STAGE_TOO_LARGE,
    *(_if_much_of_the_limit_is_free(recipe) for recipe in (r.RETENTION, *native.RETENTION)),
    *curves.SHORTAGES,
    r.RETENTION,
    *native.RETENTION,
    managed_heaps.JVM_REQUEST,
)


def first_that_fits(table: tuple[Recipe, ...], situation: Situation) -> Recipe | None:
    return next((recipe for recipe in table if recipe.fits(situation)), None)
