"""Ways to time batchring and its peers. Each gives samples per second for one trainer."""

import ctypes
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from work import WARM_BATCHES, Work

FILL_EPOCHS = 5
FAR = 100_001  # epochs between measurements, so that none finds a batch left in the ring


@contextmanager
def running(command: list[Any], **keywords: Any) -> Iterator[subprocess.Popen[str]]:
    """Ends the process, and any workers that it has, afterwards."""
    arguments = list(map(str, command))
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, start_new_session=True, **keywords
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    if line := process.stdout.readline():
        return line
    raise RuntimeError(f"{process.args!r} failed")


def in_python(loader: str, work: Work, seconds: float) -> float:
    """Counts only while every trainer is warm, so starting up costs a peer nothing."""
    script = Path(__file__).with_name("trainer.py")
    with ExitStack() as stack:
        command = [sys.executable, script, loader, json.dumps(asdict(work))]
        trainers = [stack.enter_context(running(command)) for _ in range(work.trainers)]
        for trainer in trainers:
            read_line(trainer)
        start = time.monotonic()
        time.sleep(seconds * work.trainers)
        for trainer in trainers:
            read_line(trainer)
        for trainer in trainers:
            trainer.send_signal(signal.SIGUSR1)
        rates: list[float] = []
        for trainer in trainers:
            arrivals = [pair for pair in json.loads(read_line(trainer)) if pair[0] > start]
            # A DataLoader's workers deliver in bursts, so count whole rounds of them.
            del arrivals[len(arrivals) - (len(arrivals) - 1) % work.threads :]
            samples = sum(count for _, count in arrivals[1:])
            rates.append(samples / (arrivals[-1][0] - arrivals[0][0]))
    return statistics.mean(rates)


class Daemon:
    """A new batchringd for each measurement, so that no cache outlives its row."""

    def __init__(self, programs: Path, work: Work, seconds: float):
        self.programs, self.work, self.seconds = programs, work, seconds
        self.stack = ExitStack()
        self.epoch = 0
        self.cpu_us_per_sample = 0.0  # of the daemon, in the latest call of steady

    def __enter__(self) -> "Daemon":
        folder = self.stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        os.environ["BATCHRING_SOCKET"] = f"{folder}/socket"
        command = [self.programs / "batchringd", "--threads", self.work.threads]
        self.pid = self.stack.enter_context(running(command, stderr=subprocess.DEVNULL)).pid
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def start(self, *flags: object, program: str = "", **options: Any) -> subprocess.Popen[str]:
        options = self.work.options() | {"cache": "none", "epoch": self.epoch} | options
        head = [program] if program else ["batchring", "pull", "--json"]
        words = [f"{name}={value}" for name, value in options.items()]
        command = [self.programs / head[0], *head[1:], self.work.path, *words, *flags]
        return self.stack.enter_context(running(command))

    def finish(self, trainers: list[subprocess.Popen[str]]) -> float:
        """Timed from the subscription, so listing and starting up count against batchring."""
        self.epoch += FAR
        return statistics.mean(float(json.loads(read_line(t))["samples_per_s"]) for t in trainers)

    def wait(self, trainer: subprocess.Popen[str], until: Callable[[Any], bool]) -> Any:
        """Gives the first statistics that satisfy `until`."""
        while not until(stats := self.stats()):
            if trainer.poll() is not None:
                raise RuntimeError(f"{trainer.args!r} failed")
        return stats

    def join(self, *flags: object, **options: Any) -> subprocess.Popen[str]:
        trainer = self.start(*flags, **options)
        self.wait(
            trainer, lambda stats: any(s["pid"] == trainer.pid for s in stats["subscriptions"])
        )
        return trainer

    def after(self, batches: int, trainer: subprocess.Popen[str]) -> tuple[int, float]:
        """The count of samples served and the time, once that many more batches have been."""
        goal = self.stats()["samples_served"] + batches * self.work.batch_size
        stats = self.wait(trainer, lambda stats: stats["samples_served"] >= goal)
        return stats["samples_served"], time.monotonic()

    def read_cpu_seconds(self) -> float:
        """Of all the daemon's threads, past and present, but the simulated driver's streams."""
        clock_id = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock_id))
        seconds = time.clock_gettime(clock_id.value)
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):  # an idle reader has exited
                if (task / "comm").read_text() == "sim-stream\n":
                    seconds -= int((task / "schedstat").read_text().split()[0]) / 1e9
        return seconds

    def steady(self, **options: Any) -> float:
        """Counts only once the trainers are warm, as for the peers."""
        count = self.work.trainers
        trainers = [self.join("--epochs", FAR, **options) for _ in range(count)]
        first, start = self.after(WARM_BATCHES * count, trainers[0])
        first_cpu_seconds = self.read_cpu_seconds()
        time.sleep(self.seconds)
        last, end = self.after(count, trainers[0])
        cpu_seconds = self.read_cpu_seconds() - first_cpu_seconds
        self.cpu_us_per_sample = 1e6 * cpu_seconds * count / (last - first)
        for trainer in trainers:
            trainer.kill()
        self.epoch += FAR
        return (last - first) / (end - start) / count

    def filling(self, cache: str) -> float:
        """The slowest of the epochs in which the cache may still be filling."""
        return min(self.finish([self.start(cache=cache)]) for _ in range(FILL_EPOCHS))

    def cached(self, cache: str, **options: Any) -> float:
        self.filling(cache)
        return self.steady(cache=cache, **options)

    def beside_stopped(self) -> float:
        stopped = self.join("--step-ms", 10**8)
        rate = self.steady()
        stopped.kill()
        return rate

    def staggered(self, samples: int) -> tuple[float, float]:
        """Also gives the samples served for each one made."""
        trainers = []
        for _ in range(self.work.trainers):
            trainers.append(self.start("--batches", samples // self.work.batch_size))
            time.sleep(1)
        rate, stats = self.finish(trainers), self.stats()
        return rate, stats["samples_served"] / stats["samples_made"]

    def stats(self) -> Any:
        command = [str(self.programs / "batchring"), "stats", "--json"]
        for _ in range(100):
            if (result := subprocess.run(command, capture_output=True)).returncode == 0:
                return json.loads(result.stdout)
            time.sleep(0.05)
        raise RuntimeError(result.stderr)
