"""Times a ResNet-50 training step fed by the daemon against the same step on a constant tensor,
and watches the daemon's GPU memory."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torchvision
from gpu_feed import parser_for, work_in
from measure import Daemon
from work import Work

import batchring.torch

ROUNDS = 2
DECODERS = ("auto", "cuda")
WARM_STEPS = 8
Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


class Trainer:
    def __init__(self, work: Work, steps: int):
        self.device, self.steps = torch.device(work.device), steps
        model = torchvision.models.resnet50()
        self.model = model.to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.001, momentum=0.9)
        images = torch.randn(work.batch_size, 3, work.size, work.size, device=self.device)
        labels = torch.randint(10, (work.batch_size,), device=self.device)
        self.constant = itertools.repeat((images, labels))

    def train(self, batches: Batches, steps: int) -> None:
        for images, labels in itertools.islice(batches, steps):
            with torch.autocast(self.device.type, torch.bfloat16, self.device.type == "cuda"):
                loss = torch.nn.functional.cross_entropy(self.model(images), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        loss.item()  # waits for the GPU

    def step_ms(self, batches: Batches) -> float:
        """The warm steps also use up the batches that were made in advance."""
        self.train(batches, min(WARM_STEPS, self.steps))
        start = time.perf_counter()
        self.train(batches, self.steps)
        return 1000 * (time.perf_counter() - start) / self.steps

    def others_mib(self) -> float:
        """What is in use on the GPU outside PyTorch's allocator. A container hides whose it is."""
        if self.device.type != "cuda":
            return float("nan")
        free, total = torch.cuda.mem_get_info()
        return float(total - free - torch.cuda.memory_reserved()) / 2**20


def feed(work: Work, decoder: str) -> Batches:
    loader = batchring.torch.Loader(work.path, cache="none", jpeg_decoder=decoder, **work.options())
    len(loader)  # subscribes
    return itertools.chain.from_iterable(itertools.repeat(loader))


def print_finding(work: Work, text: str) -> None:
    print(f"finding step, {work.threads} cores: {text}", flush=True)


def measure(trainer: Trainer, work: Work, programs: Path) -> None:
    alone_ms = trainer.step_ms(trainer.constant)
    before_mib = trainer.others_mib()
    with Daemon(programs, work, 0) as daemon:
        feeds = {decoder: feed(work, decoder) for decoder in DECODERS}
        subscribed_mib = trainer.others_mib()
        sources = {"constant": trainer.constant, **feeds}
        rounds = [
            {name: trainer.step_ms(batches) for name, batches in sources.items()}
            for _ in range(ROUNDS)
        ]
        step_ms = {name: statistics.mean(times[name] for times in rounds) for name in sources}
        constant_ms = step_ms["constant"]
        print_finding(
            work, f"{alone_ms:.2f} ms on a constant tensor, {constant_ms:.2f} beside an idle daemon"
        )
        for decoder, stats in zip(DECODERS, daemon.stats()["feeds"], strict=True):
            share = stats["decoders"]["cuda"] / stats["samples_made"]
            print_finding(
                work,
                f"{step_ms[decoder]:.2f} ms with jpeg_decoder={decoder}: "
                f"{step_ms[decoder] / constant_ms - 1:+.1%}; the GPU decoded {share:.0%}",
            )
        slot_mib = sum(stats["rings"][0]["bytes"] for stats in daemon.stats()["feeds"]) / 2**20
        extra_mib = subscribed_mib - before_mib - slot_mib
        print_finding(
            work,
            f"the daemon took {extra_mib:.0f} MiB of GPU memory besides its slots, context "
            f"included, and {trainer.others_mib() - subscribed_mib:+.0f} MiB since",
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--steps", type=int, default=20, help="for each measurement")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="batchring-bench-") as scratch:
        work = work_in(scratch, given)
        measure(Trainer(work, given.steps), work, given.programs)


if __name__ == "__main__":
    main()
