"""What default summaries give away about their members.

FARZI_TEST_DATA=FOLDER python -m benchmarks.leaks [LOG ...]
"""

import sys

import farzi
from benchmarks.logs import LOGS
from benchmarks.machine import RESULTS
from farzi.runtime.files import write_json

if __name__ == "__main__":
    for name in sys.argv[1:] or ("ml-100k", "diginetica-cut"):
        path, _ = LOGS[name].summary(name)
        result = farzi.audit(path, LOGS[name].paths, notify=print)
        write_json(RESULTS / "leaks" / f"{name}.json", result)
