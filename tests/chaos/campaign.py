"""Runs every kind of step on private servers while it breaks things, and checks every promise.

The seed fixes the data and the order of the faults. Where each one lands also depends on the machine's timing.
"""

import argparse
import logging
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from tests.chaos.faults import STAGES, WEIGHTS, WORKERS, Faults
from tests.chaos.s3_proxy import S3Proxy
from tests.chaos.workload import Reader, Violation, Workload
from tests.support.cluster import CHECKOUT, Cluster
from tests.support.meddling import sharing_small_files, without
from tests.support.servers import SETTINGS
from tests.support.sites import Site
from tradex import Project

# On a slow machine, faults without a pause would keep any job from ending.
_MOST_IN_A_ROUND = 12


@dataclass
class Campaign:
    """It works on the servers that the environment names."""

    folder: Path
    faults: int
    seed: int = 0
    weights: dict = field(default_factory=WEIGHTS.copy)
    removes: str = ""
    lease_seconds: float = 5
    # A job that goes on for this long after the last fault is taken never to end.
    patience: float = 180
    restart: object = None
    struck: Counter = field(default_factory=Counter)
    _by_round: Counter = field(default_factory=Counter)
    _armed: dict = field(default_factory=dict)

    def run(self):
        """Raises Violation at the first broken promise."""
        started = time.monotonic()
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, TRADEX_LEASE_SECONDS=str(self.lease_seconds)))
            for patch in (*without(self.removes), *sharing_small_files()):
                stack.enter_context(mock.patch.object(*patch))
            self._set_up(stack)
            self.work.do_round()
            self._stop, self._last_round = threading.Event(), threading.Event()
            threads = stack.enter_context(ThreadPoolExecutor(2))
            stack.callback(self.work.give_up.set)
            stack.callback(self._stop.set)
            self._watched = working, reading = threads.submit(self._work), threads.submit(self._read)
            self._inject()
            self._last_round.set()
            self._pause_until(working.done)
            self._stop.set()
            working.result(), reading.result()
            self.reader.check_halfway_reads()
            verdict = Site(self.work.project.folder).cli("verify", status=None)
            if verdict.status:
                raise Violation(f"verify failed:\n{verdict.out}{verdict.err}")
            return self._figures(time.monotonic() - started)

    def _set_up(self, stack):
        for name in ("project", "twin"):
            Workload.prepare(self.folder / name)
        with mock.patch.dict(os.environ, dict.fromkeys(SETTINGS, "")):
            twin = Project(self.folder / "twin")
        direct = Project(self.folder / "project")
        proxy = stack.enter_context(S3Proxy(os.environ["AWS_ENDPOINT_URL"]))
        with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=proxy.url):
            project = Project(self.folder / "project")
            _ = project._workspace.backend
        commands = {
            **dict.fromkeys(WORKERS, ("worker", "--stages", ",".join(STAGES), "--concurrency", 2)),
            "monitor": ("worker", "--stages", "monitor", "--concurrency", 1),
            "beat": ("-C", project.folder, "beat"),
        }
        environment = {"AWS_ENDPOINT_URL": proxy.url, "MEDDLING_REMOVES": self.removes, "MEDDLING_SHARES": "1"}
        cluster = stack.enter_context(Cluster(self.folder / "logs", prints_logs=False))

        def start(which, *command):
            settings = dict.fromkeys(SETTINGS, "") if which is twin else environment
            # The orders are for workers: nobody would thaw a command.
            return cluster.meddled("-C", which.folder, *command, **settings, MEDDLING_ORDERS=str(which.folder))

        self.work = Workload(project, twin, self.seed, self.patience, start)
        self.reader = Reader(direct, self.work)
        self.chance = random.Random(self.seed)
        self.doing = Faults(cluster, commands, environment, direct._workspace.backend, proxy, self.restart, self.chance)
        self._thaw, self._thawed = threading.Event(), threading.Event()

    def _work(self):
        while not self._stop.is_set():
            was_held = self.doing.held
            self.work.do_round()
            if was_held:
                self._thawed.clear()
                self._thaw.set()
                while not (self._thawed.wait(0.1) or self._stop.is_set()):
                    pass
            self.reader.look(wants_latest=True)
            if self._last_round.is_set() and not self.doing.held:
                return

    def _read(self):
        while not self._stop.wait(0.25):
            self.reader.look()

    def _order(self):
        """Every kind comes once before any comes twice."""
        chance, kinds = random.Random(f"order {self.seed}"), list(self.weights)
        yield from chance.sample(kinds, len(kinds))
        while True:
            yield from chance.choices(kinds, list(self.weights.values()))

    def _inject(self):
        """A fault that finds nothing to strike stays due, and does not count until it strikes."""
        order, due = self._order(), {}
        while self.struck.total() + len(self._armed) < self.faults or len(self.struck) < len(self.weights):
            self._pause_until(lambda: self._by_round[len(self.work.states)] < _MOST_IN_A_ROUND)
            until = time.monotonic() + self.chance.uniform(0.2, 1.5)
            self._pause_until(lambda until=until: time.monotonic() > until and self.work.is_busy.is_set())
            if self.struck.total() + len(self._armed) < self.faults:
                due[next(order)] = True
            else:
                due = dict.fromkeys(kind for kind in self.weights if not self.struck[kind])
            for kind in [kind for kind in due if kind not in self._armed]:
                if outcome := getattr(self.doing, kind)():
                    self._armed[kind] = outcome if callable(outcome) else lambda: True
                    del due[kind]
                    break
        self._pause_until(lambda: not self._armed)

    def _count_strikes(self):
        for kind in [kind for kind, has_struck in self._armed.items() if has_struck()]:
            del self._armed[kind]
            self.struck[kind] += 1
            self._by_round[len(self.work.states)] += 1
            self.work.last_fault = time.monotonic()
            print(f"{self.struck.total():4}  round {len(self.work.states):<3} {_said(kind)}", flush=True)

    def _pause_until(self, condition):
        while not condition():
            for future in self._watched:
                if future.done():
                    future.result()
            self._count_strikes()
            if stopped := self.doing.tend():
                raise Violation(f"a process stopped by itself: see {stopped[0].log}")
            if self._thaw.is_set():
                self._thaw.clear()
                self.doing.thaw_held()
                self._thawed.set()
            time.sleep(0.05)

    def _figures(self, seconds):
        site = Site(self.work.project.folder)
        if unended := site.ledger("SELECT id FROM jobs WHERE status = 'running'"):
            raise Violation(f"jobs were left running: {unended}")
        return "\n".join(
            [
                *(f"{self.struck[kind]:4}  {_said(kind)}" for kind in self.weights),
                f"{self.struck.total()} faults in {seconds:.0f} s, over {len(self.work.states)} rounds.",
                f"{self.work.jobs['succeeded']} jobs succeeded, and {self.work.jobs['gave up']} gave up with a cause.",
                f"{len(self.work.erased)} erasures were killed and finished.",
                f"All {self.reader.reads} reads equal a fault-free state, in order. verify passes.",
            ]
        )


def _said(kind):
    return kind.replace("_", " ")


@contextmanager
def private_servers(folder):
    """Puts their settings in the environment, and gives the function that restarts one."""

    def services(*arguments):
        command = [sys.executable, CHECKOUT / "scripts/services", arguments[0], folder, *arguments[1:]]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def restart(name, crashes):
        services("restart", name, *["--kill"] * crashes)
        return True

    try:
        settings = dict(shlex.split(line)[1].split("=", 1) for line in services("up").splitlines())
        with mock.patch.dict(os.environ, settings, TRADEX_ALERT_URL=""):
            yield restart
    finally:
        services("down")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.campaign", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", nargs="+", default=[], choices=WEIGHTS, metavar="KIND", help="faults to leave out")
    parser.add_argument("--remove", choices=("fence", "reconciler"), default="", help="to see the campaign fail")
    options = parser.parse_args(arguments)
    weights = {kind: weight for kind, weight in WEIGHTS.items() if kind not in options.skip}
    folder = Path(tempfile.mkdtemp(prefix="tradex-chaos-"))
    # PostgreSQL runs as a user of its own when we are root.
    folder.chmod(0o711)
    print(f"The servers' data and the logs are in {folder}, which stays if the campaign fails.", flush=True)
    try:
        with private_servers(folder / "servers") as restart:
            print(Campaign(folder, options.faults, options.seed, weights, options.remove, restart=restart).run())
    except Violation as violation:
        print(f"FAILED: {violation}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    # The clients' warnings are about the very faults that are listed anyway.
    logging.getLogger("tradex").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
