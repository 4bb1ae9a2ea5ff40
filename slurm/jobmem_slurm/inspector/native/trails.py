"""Follows pointers back from a few new blocks, to learn what keeps them, if anything does."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jobmem_slurm.inspector.native.garbage import Proof, try_as_garbage
from jobmem_slurm.inspector.native.pages import Pages
from jobmem_slurm.inspector.native.pointers import PIECE_BYTES, Piece, pieces
from jobmem_slurm.inspector.native.things import Thing, Things

_MOST_STEPS = 14
# A tensor's buffer is this many blocks from its Python object, with one to spare.
_MOST_NATIVE_STEPS = 4
# A pointer may skip a prefix, or be aligned.
_HEAD_BYTES = 128
_MOST_LIKELY_PIECES = 12
# So many references are those of something that the whole program shares.
_SHARED_REFERENCES = 1000


@dataclass(eq=False)
class _Trail:
    steps: list[Thing]
    keeper: str | None = None
    library: str | None = None
    met_itself: bool = False
    too_large_to_prove: bool = False
    types: list[str] = field(default_factory=list)

    @property
    def target(self) -> range:
        """The collector's own links point just before an object, and do not count."""
        last = self.steps[-1]
        return range(
            last.address, last.address + (1 if last.type_address else min(last.block.size_bytes, _HEAD_BYTES))
        )

    @property
    def native_steps(self) -> list[Thing]:
        """Those since the last Python object."""
        objects = [place for place, step in enumerate(self.steps) if step.type_address]
        return self.steps[objects[-1] + 1 :] if objects else self.steps[1:]

    def end_as_kept(self, library: str | None = None) -> None:
        classes = [step.cpp_class for step in self.native_steps if step.cpp_class]
        self.library = classes[0].library if classes else library
        self.keeper = "native" if not self.types else "library" if self.library else "python"


class Search:
    """It may take many turns, between which the job runs on. So an end is checked again before it counts."""

    def __init__(self, things: Things, blocks: list[Thing]) -> None:
        self._things = things
        self._trails = [_Trail([block]) for block in blocks]
        self._likely: dict[tuple[int, int], None] = {}
        """Where pointers were found, the latest last. Like blocks have their owners close together."""
        self._proofs: dict[int, Proof] = {}

    def run(self) -> Iterator[None]:
        """Yields after each small step."""
        things, piece = self._things, Piece(self._things.memory)
        for trail in self._trails:
            yield from self._arrive(trail)
        while self._open:
            lengths = [(trail, len(trail.steps)) for trail in self._open]
            for start, end in self._everywhere():
                yield from self._search(piece, start, end, self._open)
                lengths = [(trail, n) for trail, n in lengths if not trail.keeper and len(trail.steps) == n]
                if not lengths:
                    break
            for trail, _ in lengths:
                if any(things.at(step.address) != step for step in trail.steps):
                    self._trails.remove(trail)
                elif trail.met_itself:
                    trail.end_as_kept()
                else:
                    trail.keeper = "nothing"

    def results(self) -> list[list[Any]]:
        """As far as they have got. Those that end alike are given as one."""
        rows = [self._row(trail) for trail in self._trails]
        alike: dict[tuple[str, bool], list[tuple[Any, ...]]] = {}
        for row in rows:
            alike.setdefault((row[0], bool(row[1])), []).append(row)
        merged = [(len(each) / len(rows), Counter(each).most_common(1)[0][0]) for each in alike.values()]
        merged.sort(key=lambda pair: -pair[0])
        return [[keeper, round(share, 3), *rest] for share, (keeper, *rest) in merged]

    @property
    def _open(self) -> list[_Trail]:
        return [trail for trail in self._trails if not trail.keeper]

    def _row(self, trail: _Trail) -> tuple[Any, ...]:
        # Python's own tables hang directly from their objects, so a first step in malloc is native already.
        is_native = not trail.types and any(step.block.allocator == "malloc" for step in trail.steps[1:])
        classes = tuple(dict.fromkeys(step.cpp_class.name for step in trail.steps if step.cpp_class))
        return (
            trail.keeper or ("native" if is_native else "unknown"),
            tuple(trail.types),
            classes,
            trail.library,
        )

    def _everywhere(self) -> Iterator[tuple[int, int]]:
        """A container that grows may meanwhile have moved to where the search had already been."""
        memory = self._things.memory
        before = Pages.resident(memory)
        yield from pieces(memory, lambda address: self._things.blocks.at(address))
        memory.forget()
        self._things.refresh()
        for start, end in (Pages.resident(memory) - before).stretches():
            yield from ((first, min(end, first + PIECE_BYTES)) for first in range(start, end, PIECE_BYTES))

    def _search(self, piece: Piece, start: int, end: int, trails: list[_Trail]) -> Iterator[None]:
        moved = self._advance(piece, start, end, trails)
        yield
        while moved:
            for trail in moved:
                yield from self._arrive(trail)
            trails, moved = [trail for trail in moved if not trail.keeper], []
            for likely in reversed(list(self._likely)):
                moved += self._advance(piece, *likely, [trail for trail in trails if trail not in moved])
                yield

    def _advance(self, piece: Piece, start: int, end: int, trails: list[_Trail]) -> list[_Trail]:
        """Takes at most one step on each trail, and returns those that took one."""
        moved: list[_Trail] = []
        for _ in piece.runs(start, end) if trails else ():
            for trail in trails:
                pointers = () if trail.keeper or trail in moved else piece.pointers_into(trail.target)
                if any(self._follow(trail, pointer) for pointer in pointers):
                    moved.append(trail)
        if moved:
            self._likely.pop((start, end), None)
            self._likely[start, end] = None
            if len(self._likely) > _MOST_LIKELY_PIECES:
                del self._likely[next(iter(self._likely))]
        return moved

    def _follow(self, trail: _Trail, pointer: int) -> bool:
        things, python = self._things, self._things.python
        owner = things.at(pointer)
        if owner is None or owner.block.allocator == "other":
            mapping = things.memory.mapping_at(pointer)
            is_extension = mapping and mapping.inode and not (python and python.is_interpreter(mapping))
            trail.end_as_kept(os.path.basename(mapping.path) if mapping and is_extension else None)
            return True
        if owner.block.free or owner.block == trail.steps[-1].block:
            return False
        if python and owner.type_address and python.is_weak(owner.address):
            return False
        if any(step.block == owner.block for step in trail.steps):
            trail.met_itself = True
            return False
        trail.steps.append(owner)
        trail.met_itself = False
        return True

    def _arrive(self, trail: _Trail) -> Iterator[None]:
        python, last = self._things.python, trail.steps[-1]
        if python and last.type_address and not trail.keeper:
            trail.types.append(self._things.type_name(last))
            if python.is_namespace(last.address):
                trail.keeper = "python"
            elif not trail.too_large_to_prove:
                if last.address not in self._proofs:
                    self._proofs[last.address] = yield from try_as_garbage(python, last.address)
                proof = self._proofs[last.address]
                trail.too_large_to_prove = proof.cut_short
                if proof.garbage:
                    trail.keeper = "garbage" if proof.collectable else "hidden-cycle"
            if python.heap.reference_count(last.address) > _SHARED_REFERENCES:
                trail.keeper = trail.keeper or "python"
        is_long = len(trail.steps) > _MOST_STEPS or len(trail.native_steps) >= _MOST_NATIVE_STEPS
        if is_long and not trail.keeper:
            trail.end_as_kept()
