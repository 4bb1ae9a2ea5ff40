"""Loads jobmem's probe, steps aside, and runs the `sitecustomize` that it hid.

Any Python in the job imports this file, so its syntax suits them all, 2.7 included.
"""

import os
import sys


def _arm(package_folder):  # type: (str) -> None
    package = type(sys)("_jobmem_probe")
    package.__path__ = [package_folder]
    sys.modules[package.__name__] = package
    try:
        with open(os.path.join(package_folder, "__init__.py"), "rb") as source:
            exec(source.read(), vars(package))
        __import__("_jobmem_probe.listener")
        package.listener.arm(os.environ["JOBMEM_PROBE_FOLDER"])
    finally:
        # Out of sight of the walk, and of libraries that patch every module they find.
        for name in [name for name in sys.modules if name.startswith(package.__name__)]:
            del sys.modules[name]


def _main():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # Theirs goes first, as it may set up what the standard library needs.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        if sys.hexversion >= 0x03090000:
            try:  # noqa: SIM105
                _arm(os.path.dirname(here))
            except Exception:  # The job comes first. The report says that the probe did not load.
                pass


_main()
