"""Prints as JSON the lines whose allocations were never freed. The job's interpreter runs it, for memray."""

import importlib
import json
import os
import sys
from collections import Counter

_LIBRARIES = (os.path.dirname(os.__file__), os.path.dirname(__file__), "<")


def main(captures: list[str]) -> None:
    memray = importlib.import_module("memray")
    sizes: Counter[tuple[str, int, str]] = Counter()
    for capture in captures:
        try:
            records = list(memray.FileReader(capture).get_leaked_allocation_records())
        except OSError:
            continue  # Its process was killed before it wrote anything.
        for record in records:
            for function, file, line in record.stack_trace():
                if file.startswith("<frozen importlib"):
                    break
                if not file.startswith(_LIBRARIES) and "-packages/" not in file:
                    sizes[file, line, function] += record.size
                    break
    json.dump([[*place, size] for place, size in sizes.most_common()], sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1:])
