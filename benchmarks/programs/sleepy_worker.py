"""`tradex`, with steps that only sleep: sleepy_worker SECONDS scoped|global ARGUMENTS"""

import sys
import time
from unittest.mock import patch

from tradex.cli.main import main
from tradex.jobs import steps
from tradex.models import locks

if __name__ == "__main__":
    seconds, locking = float(sys.argv.pop(1)), sys.argv.pop(1)
    begin = locks.begin
    # With no job, name or step, a transaction locks the whole ledger.
    with (
        patch.object(locks, "begin", begin if locking == "scoped" else lambda db, *_: begin(db, None, None, None)),
        patch.object(steps, "_perform", lambda *_: time.sleep(seconds)),
    ):
        main()
