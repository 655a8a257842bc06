"""Keeping each test process on one core. Its threads then hand over without waking another, which is slow."""

import os
import subprocess
from contextlib import contextmanager
from unittest import mock


@contextmanager
def on_one_core(number):
    """The processes that it starts still get every core, and so race as they would anywhere."""
    cores, start = sorted(os.sched_getaffinity(0)), subprocess.Popen.__init__
    own = [cores[number % len(cores)]]

    def start_on_every_core(*arguments, **options):
        os.sched_setaffinity(0, cores)
        try:
            start(*arguments, **options)
        finally:
            os.sched_setaffinity(0, own)

    os.sched_setaffinity(0, own)
    with mock.patch.object(subprocess.Popen, "__init__", start_on_every_core):
        yield
