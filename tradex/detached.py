"""The process that `tradex run --detach` hands its job to: python -m tradex.detached FOLDER JOB."""

import sys
from pathlib import Path

from tradex.backend import Backend
from tradex.config.settings import Settings
from tradex.jobs.local import drive

if __name__ == "__main__":
    folder, job_id = sys.argv[1:]
    backend = Backend.open(Settings.from_environment(Path(folder)))
    drive(backend, job_id)
    if backend.settings.alert_url:
        from tradex.beat.alerts import alert_after

        alert_after(backend, job_id)
