"""A dict of the standard library grows, in a process with 120,000 other containers in its libraries."""

import importlib
import sys
import time
from types import ModuleType


def install(name):
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = f"/usr/lib/python3/site-packages/algebra/{name}.py"
    vars(module).update((f"rules_{row}", {"terms": [row, str(row)]}) for row in range(100))


def remember(name, lines):
    importlib.import_module("linecache").cache[name] = 0, None, lines, name


for number in range(600):
    install(f"part_{number}")
for step in range(8000):
    remember(f"<formula {step}>", [f"# {step:06}" * 900])
    time.sleep(0.003)
