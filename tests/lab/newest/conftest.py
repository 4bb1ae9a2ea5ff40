"""These need the Debian sid root that `make test-newest` builds. sid moves, so they are no part of CI."""

import os

collect_ignore_glob = [] if os.environ.get("SID_ROOT") else ["test_*.py"]
