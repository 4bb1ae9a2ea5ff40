"""Looks up frozen dicts of settings."""

from frozendict import frozendict
from pacing import steps

known = set()
for step in steps(0.05):
    settings = frozendict({number: step + number for number in range(800)})
    found = settings in known  # LEAK
