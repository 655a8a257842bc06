"""The work that the faults fall on, a twin that does it with no fault, and a reader that compares the two."""

import random
import threading
import time
from collections import Counter
from itertools import pairwise

from tests.chaos import orders
from tests.cluster.stall import PROJECT, answers, by_day, convert, right_answers, write_day
from tradex import TradexError
from tradex.errors import TransientError

NAMES = ("sales", "rates", "daily", "doubled", "converted", *orders.NAMES)
# A job may give up once a step has met too many faults. The next must then do what is left.
_GAVE_UP = ("its worker died or stopped answering", "cannot be reached", "S3 answered 503", "S3 did not answer")
_DAYS_APART = 9
_ERASES_EVERY = 5
_COMMAND_SECONDS = 300


class Violation(Exception):
    """The cluster broke a promise."""


def contents(project, name):
    return sorted(project.read_arrow(name).to_pylist(), key=repr)


class Workload:
    """Each round brings a day, perhaps corrects an earlier one, and has one or two clients run the project.

    Every few rounds a customer is erased instead, by a command that `start` starts.
    """

    def __init__(self, project, twin, seed, patience, start):
        self.project, self.twin, self.patience, self.start = project, twin, patience, start
        self.erased = []
        self.chance = random.Random(f"work {seed}")
        self.states, self._answers = [], []
        self.gave_up_in = set()
        self.is_busy, self.give_up = threading.Event(), threading.Event()
        self.jobs = Counter()
        self.last_fault = 0.0

    @staticmethod
    def prepare(folder):
        folder.mkdir(parents=True)
        (folder / "tradex.yaml").write_text(PROJECT.format(shards=2))
        orders.add_to(folder)

    def do_round(self):
        number = len(self.states)
        if number % _ERASES_EVERY == 3:
            self._erase(orders.customer(len(self.erased)))
        else:
            self._deliver(number)
        self._run(number)
        right = orders.right_answers(self.project.folder, self.erased)
        if self._patiently(lambda: orders.answers(self.project)) != right:
            raise Violation(f"the orders are not those of their files in round {number}")
        if orders.exported(self.project.folder) != right["order_days"]:
            raise Violation(f"the export is not that of the orders' files in round {number}")

    def _erase(self, customer):
        """The first try is killed, at a random moment."""
        command = ("erase", "orders", "--column", "customer", "--value", customer, "--yes")
        assert self.start(self.twin, *command).popen.wait(_COMMAND_SECONDS) == 0
        self.erased.append(customer)
        self._note_state()
        self.is_busy.set()
        first = self.start(self.project, *command)
        time.sleep(self.chance.uniform(0.5, 5))
        first.kill()
        while (process := self.start(self.project, *command)).popen.wait(_COMMAND_SECONDS):
            if time.monotonic() - self.last_fault > self.patience or self.give_up.is_set():
                raise Violation(f"erase did not succeed: {process.output}")

    def _deliver(self, number):
        days = [(number, 0), *([(self.chance.randrange(number), number)] if number % 3 == 2 else [])]
        for project in (self.project, self.twin):
            for day, seed in days:
                write_day(project.folder, day, seed, _DAYS_APART)
            orders.write_changes(project.folder, number)
        self._note_state()

    def _note_state(self):
        self.twin.run()
        self._answers.append(right_answers(self.twin.folder))
        assert answers(self.twin) == self._answers[-1]
        self.states.append({name: contents(self.twin, name) for name in NAMES})

    def _run(self, number):
        clients, waits = self.chance.choice((1, 1, 2)), self.chance.random() < 0.5
        while True:
            jobs = [self._patiently(lambda n=n: self.project.submit(client_id=f"client-{n}")) for n in range(clients)]
            self.is_busy.set()
            have_succeeded = [self._follow(job, waits) for job in jobs]
            self.is_busy.clear()
            if all(have_succeeded):
                return
            self.gave_up_in.add(number)

    def halfway_round(self, converted):
        """The round, if any, in which `converted` has these rows when only one of its two sources has come."""
        seen = by_day(converted)
        for number, (old, new) in enumerate(pairwise(self._answers), 1):
            halves = convert(old["daily"], new["doubled"]), convert(new["daily"], old["doubled"])
            if len(seen) == len(converted) and seen in halves:
                return number
        return None

    def _patiently(self, call):
        deadline = time.monotonic() + 300
        while True:
            try:
                return call()
            except TransientError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def _follow(self, job, waits):
        """A client that waits also reconciles. One that only looks leaves all to the cluster."""
        # The first round, which meets no fault, also waits for the workers to start.
        patience, started = self.patience if len(self.states) > 1 else 240, time.monotonic()
        while self._patiently(lambda: job.status) == "running":
            if time.monotonic() - max(started, self.last_fault) > patience or self.give_up.is_set():
                raise Violation(f"job {job.id} did not end in {patience} seconds free of faults")
            try:
                job.wait(1) if waits else time.sleep(0.1)
            except TradexError:
                continue
        try:
            self._patiently(job.wait)
        except TradexError as error:
            if not any(cause in str(error) for cause in _GAVE_UP):
                raise Violation(f"job {job.id} failed: {error}") from error
            print(f"A job gave up, and is submitted again: {error}", flush=True)
            self.jobs["gave up"] += 1
            return False
        self.jobs["succeeded"] += 1
        return True


class Reader:
    """What it reads must be a state that the twin has had, and never one before the last that it read.

    After a job has given up on one source, beat goes on with the other. Only then may a result be halfway.
    """

    def __init__(self, project, work):
        self.project, self.work, self.states = project, work, work.states
        self.reads = 0
        self._halfway_in = set()
        self._reached = dict.fromkeys(NAMES, 0)
        self._lock = threading.Lock()

    def look(self, *, wants_latest=False):
        for name in NAMES:
            with self._lock:
                self._look_at(name, len(self.states) - 1 if wants_latest else self._reached[name])

    def check_halfway_reads(self):
        """A reader may see one before the client hears that its job gave up, so they are judged at the end."""
        if unexplained := self._halfway_in - self.work.gave_up_in:
            raise Violation(f"converted mixed old and new inputs in round {min(unexplained)}, where no job gave up")

    def _look_at(self, name, earliest):
        while True:
            try:
                seen = contents(self.project, name)
                break
            except TransientError:
                time.sleep(0.2)
        rounds = [number for number, state in enumerate(self.states) if state[name] == seen]
        if not rounds and name == "converted" and (halfway := self.work.halfway_round(seen)):
            self._halfway_in.add(halfway)
            rounds = [halfway - 1]
        if not rounds:
            raise Violation(f"{name} was read in a state that the fault-free run never had")
        if max(rounds) < earliest:
            raise Violation(f"{name} was read as of round {max(rounds)}, after round {earliest}")
        self._reached[name] = min(number for number in rounds if number >= earliest)
        self.reads += 1
