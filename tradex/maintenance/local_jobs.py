"""Jobs that maintenance runs in its own process, so that it needs no broker and no worker."""

import dataclasses
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from tradex.backend import Backend
from tradex.bronze.request import IngestRequest
from tradex.config.definition import Definition
from tradex.jobs import local
from tradex.jobs.outcome import JobOutcome, job_outcome
from tradex.jobs.request import JobRequest
from tradex.jobs.submission import Submission

CLIENT = "maintenance"


def run_here(
    backend: Backend, definition: Definition, request: JobRequest, datasets: Collection[str], **operation: Any
) -> JobOutcome:
    """Run one operation on each of the datasets, and then the request, as one job."""
    here = replace(backend, settings=dataclasses.replace(backend.settings, broker_url=None))
    submission = Submission(here, definition, None, CLIENT)
    for name in datasets:
        run_id, prefix = submission.new_run(name)
        submission.add(run_id, name, IngestRequest(prefix=prefix, **operation))
    job_id = submission.record(request)
    local.drive(here, job_id)
    return job_outcome(here, job_id)
