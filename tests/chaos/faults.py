"""The cluster's processes under the campaign, and each thing that is done to them."""

import signal
import time
from contextlib import closing, suppress

import kombu
import psutil
import redis
from sqlalchemy import select

from tests.chaos import s3_proxy
from tradex.errors import TransientError
from tradex.models.tables.jobs import barriers, jobs, queues, steps
from tradex.sharding.barriers import StepGroup
from tradex.tasks.broker import broker_for

STAGES = ("ingest", "year", "large", "days", "reports", "metrics")
WORKERS = ("worker-a", "worker-b")
# How often each comes, out of a hundred.
WEIGHTS = {
    "kill_worker": 8,
    "kill_worker_in_a_step": 8,
    "kill_pool_process": 8,
    "kill_monitor": 5,
    "kill_beat": 4,
    "freeze_worker": 5,
    "freeze_worker_in_a_step": 5,
    "restart_rabbitmq": 1,
    "restart_postgres": 2,
    "purge_queues": 12,
    "flush_redis": 10,
    "duplicate_messages": 10,
    "s3_refuses": 7,
    "s3_fails_after_writing": 7,
    "s3_hangs_up_after_writing": 7,
    "s3_times_out_after_writing": 1,
}


class Faults:
    """Each fault returns whether it struck, or, if it lies in wait, a function that tells."""

    def __init__(self, cluster, commands, environment, backend, proxy, restart, chance):
        self.cluster, self.commands, self.environment = cluster, commands, environment
        self.backend, self.proxy, self.restart, self.chance = backend, proxy, restart, chance
        self.running = {}
        self.held = None
        self._frozen = {}
        self.tend()

    def tend(self):
        """What a supervisor does. Gives the processes that stopped by themselves."""
        stopped = []
        for name, command in self.commands.items():
            process = self.running.get(name)
            if process and process.popen.poll() is None:
                continue
            if process and process.popen.returncode != -signal.SIGKILL:
                stopped.append(process)
            # Machines of their own would not share the files that they download.
            (cache := self.cluster.folder / f"cache-{name}").mkdir(parents=True, exist_ok=True)
            self.running[name] = self.cluster.meddled(*command, **self.environment, TMPDIR=str(cache))
        for process, until in list(self._frozen.items()):
            if time.monotonic() > until:
                process.signal_all(signal.SIGCONT)
                del self._frozen[process]
        return stopped

    def _both_workers_work(self):
        is_ordered = any(self.cluster.orders.glob("*freeze.*"))
        return not (self._frozen or self.held or is_ordered) and all(
            " ready." in self.running[name].output for name in WORKERS
        )

    def _is_at_work(self, name):
        """One that is killed whenever it starts would never get to do anything wrong."""
        process = self.running[name]
        has_worked = (" ready." if name == "monitor" else "step done") in process.output
        return has_worked and process is not self.held and process.popen.poll() is None

    def _kill(self, name):
        process = self.running[name]
        if not self._is_at_work(name):
            return False
        process.popen.kill()
        process.popen.wait()
        return True

    def kill_worker(self):
        return self._kill(self.chance.choice(WORKERS))

    def kill_monitor(self):
        return self._kill("monitor")

    def kill_beat(self):
        self.running["beat"].kill()
        return True

    def kill_pool_process(self):
        name = self.chance.choice([*WORKERS, "monitor"])
        with suppress(psutil.NoSuchProcess):
            if self._is_at_work(name) and (children := psutil.Process(self.running[name].popen.pid).children()):
                self.chance.choice(children).kill()
                return True
        return False

    def _leave_order(self, what, stages):
        """For the next step of a stage. Gives a function for the worker that obeyed, once one has."""
        order = self.cluster.order(what, self.chance.choice(stages))

        def obeyed_by():
            for taken in self.cluster.orders.glob(f"taken.{order.name}.*"):
                taken.unlink()
                return next(p for p in reversed(self.cluster.processes) if f".{p.popen.pid}" == taken.suffix)
            return None

        return obeyed_by

    def _wait(self, condition):
        deadline = time.monotonic() + 30
        while not condition() and time.monotonic() < deadline:
            self.tend()
            time.sleep(0.05)
        return condition()

    def kill_worker_in_a_step(self):
        return self._leave_order("die", STAGES)

    def freeze_worker(self):
        if not self._both_workers_work():
            return False
        process = self.running[self.chance.choice(WORKERS)]
        process.signal_all(signal.SIGSTOP)
        self._frozen[process] = time.monotonic() + self.backend.settings.lease_seconds * self.chance.uniform(1.2, 2)
        return True

    def freeze_worker_in_a_step(self):
        """It stays frozen until newer results are out, which is when a stale attempt can do most harm."""
        if not self._both_workers_work():
            return False
        obeyed_by = self._leave_order("freeze", ("metrics", "reports", "metrics", "ingest"))

        def has_struck():
            self.held = obeyed_by()
            return self.held

        return has_struck

    def thaw_held(self):
        process, self.held = self.held, None
        process.signal_all(signal.SIGCONT)
        self._wait(
            lambda: len(process.lines("step started")) == len(process.lines("step done") + process.lines("step f"))
        )

    def restart_rabbitmq(self):
        return self.restart("rabbitmq", self.chance.random() < 0.5)

    def restart_postgres(self):
        return self.restart("postgres", self.chance.random() < 0.5)

    def purge_queues(self):
        """Again and again until a message is lost, since the queues are mostly empty."""
        with self.backend.ledger.read() as db:
            names = db.scalars(select(queues.c.name)).all()
        deadline = time.monotonic() + 0.5
        with kombu.Connection(self.backend.settings.broker_url) as connection:
            while time.monotonic() < deadline:
                if sum(connection.default_channel.queue_purge(name) for name in names):
                    return True
                time.sleep(0.05)
        return False

    def flush_redis(self):
        with closing(redis.Redis.from_url(self.backend.settings.result_backend)) as counts:
            return counts.flushdb()

    def duplicate_messages(self):
        """Steps that are sent, under way or done come again, and so do their barriers' messages."""
        place = (barriers.c.job_id, barriers.c.id, barriers.c.stage, barriers.c.shard, barriers.c.queue)
        sent = (
            select(*place, steps.c.kind, steps.c.id).join_from(steps, barriers).join(jobs, jobs.c.id == steps.c.job_id)
        )
        with self.backend.ledger.read() as db:
            rows = db.execute(sent.where(jobs.c.status == "running", steps.c.sent_at.is_not(None))).all()
        with suppress(TransientError):
            broker_for(self.backend.settings).send([StepGroup(*row[:6], (row[6], row[6])) for row in rows])
            return bool(rows)
        return False

    def _spoil(self, how, most):
        before = self.proxy.spoiled[how]
        naming = b"" if how == s3_proxy.REFUSE else self.chance.choice((b"", b"manifest.json", b"head"))
        self.proxy.spoil(how, self.chance.randint(1, most), naming)
        return lambda: self.proxy.spoiled[how] > before

    # The S3 client tries three times by itself, so it takes more than that to fail a step.
    def s3_refuses(self):
        return self._spoil(s3_proxy.REFUSE, 9)

    def s3_fails_after_writing(self):
        return self._spoil(s3_proxy.FAIL_AFTER_WRITING, 6)

    def s3_hangs_up_after_writing(self):
        return self._spoil(s3_proxy.HANG_UP_AFTER_WRITING, 6)

    def s3_times_out_after_writing(self):
        return self._spoil(s3_proxy.TIME_OUT_AFTER_WRITING, 1)
