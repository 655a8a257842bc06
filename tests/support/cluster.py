"""Workers as processes of their own, with the settings that are in the environment."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TRADEX = (sys.executable, "-m", "tradex")
_prctl = getattr(ctypes.CDLL(None), "prctl", lambda *arguments: None)
_SET_PARENT_DEATH_SIGNAL = 1


def _stop_with_the_test():
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)


def wait_until(condition, what, seconds=120):
    """Gives the first true answer. The limit only stops a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return answer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log, environment=None):
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        settings = {**os.environ, "PYTHONPATH": str(CHECKOUT), **(environment or {})}
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.popen = subprocess.Popen(
                command, cwd=log.parent, env=settings, start_new_session=True, preexec_fn=_stop_with_the_test, **streams
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def lines(self, message=""):
        """The lines of its JSON log whose message holds this text."""
        whole = (json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{"))
        return [line for line in whole if message in line["message"]]

    def wait_for(self, text):
        def has_said_it():
            is_alive = self.popen.poll() is None
            assert is_alive or text in self.output, f"{self.popen.args} stopped:\n{self.output}"
            return text in self.output

        wait_until(has_said_it, f"{self.log} says {text!r}")
        return self

    def ready(self):
        return self.wait_for(" ready.")

    def signal_all(self, number):
        if self.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.popen.wait()


class Cluster:
    """Starts processes in a folder that has no project file, and kills them all at the end."""

    def __init__(self, folder, prints_logs=True):
        self.folder, self.prints_logs, self.processes = folder, prints_logs, []
        self.orders = folder / "orders"

    def start(self, *command, **environment):
        process = Process([*map(str, command)], self.folder / f"{len(self.processes)}.log", environment)
        self.processes.append(process)
        return process

    def worker(self, *options, **environment):
        return self.start(*TRADEX, "worker", *options, **environment)

    def meddled(self, *arguments, **environment):
        """A tradex command that obeys `order`."""
        command = (sys.executable, "-m", "tests.support.meddling", *arguments)
        return self.start(*command, **{"MEDDLING_ORDERS": str(self.orders), **environment})

    def order(self, what, stage):
        """hold and crash apply to each step of the stage until the file is removed; die and freeze, to the next."""
        self.orders.mkdir(parents=True, exist_ok=True)
        (file := self.orders / f"{what}.{stage}").touch()
        return file

    def ready(self):
        for process in self.processes:
            if process.popen.returncode is None:
                process.ready()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            # pytest shows this only for a test that failed.
            if self.prints_logs:
                print(f"--- {' '.join(process.popen.args)}\n{process.output[-6000:]}")


@contextmanager
def running_workers(folder):
    """One worker that serves every queue."""
    with Cluster(folder) as cluster:
        cluster.worker("--concurrency", 2).ready()
        yield cluster
