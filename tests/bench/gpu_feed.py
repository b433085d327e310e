"""Times one trainer beside the peers, and four trainers beside one."""

import argparse
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import Daemon, in_python
from run import can_run
from sources import copies
from work import Work

PEERS = (
    "DALI",
    "DALI hw_decoder_load=0.8",
    "DALI hw_decoder_load=1.0",
    "torchvision GPU",
    "torchvision.io",
)
EPOCH_STEPS = 10


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("photos", type=Path, help="a folder with JPEGs in or below it")
    add("--programs", type=Path, default=Path(__file__).parents[2] / "build/bin")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--batch-size", type=int, default=256)
    add("--size", type=int, default=224)
    return parser


def work_in(scratch: str, given: argparse.Namespace) -> Work:
    photos = sorted(p for p in given.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    copies(photos, Path(scratch), EPOCH_STEPS * given.batch_size)
    return Work(
        batch_size=given.batch_size,
        size=given.size,
        path=scratch,
        device=given.device,
        threads=len(os.sched_getaffinity(0)),
    )


def print_finding(work: Work, text: str) -> None:
    print(f"finding feed, {work.threads} cores: {text}", flush=True)


def measure_batchring(work: Work, programs: Path, seconds: float) -> dict[str, float]:
    """Returns one trainer's rate for each cache. An index is complete after ten batches."""
    rates = {}
    with Daemon(programs, work, seconds) as daemon:
        for cache in ("none", "index", "auto"):
            rates[cache] = daemon.steady(cache=cache)
            cost = f"{daemon.cpu_us_per_sample:.0f} us of CPU each"
            print_finding(work, f"cache={cache}: {rates[cache]:,.0f} images/s, {cost}")
        daemon.work = replace(work, trainers=4)
        ratio = 4 * daemon.steady() / rates["none"]
        print_finding(work, f"cache=none: four trainers get {ratio:.2f}x that in total")
        print_finding(work, f"decoded by {daemon.stats()['decoders']}")
    return rates


def measure_peer(peer: str, work: Work, arguments: argparse.Namespace) -> float:
    if peer != "baseline":
        return in_python(peer, work, arguments.seconds)
    with Daemon(arguments.baseline, work, arguments.seconds) as daemon:
        return daemon.steady()


def compare_with_peers(work: Work, rates: dict[str, float], arguments: argparse.Namespace) -> None:
    """The line is printed for each peer, so that a run that is cut short still has the first."""
    for peer in ("baseline", *PEERS) if arguments.baseline else PEERS:
        if not re.search(arguments.peers, peer):
            continue
        if not can_run(peer, work.device):
            print_finding(work, f"{peer} is not available here")
            continue
        try:
            rate = measure_peer(peer, work, arguments)
        except RuntimeError:
            print_finding(work, f"{peer} failed; its error is in the report")
            continue
        ratios = ", ".join(f"{own / rate:.1f}x with cache={cache}" for cache, own in rates.items())
        print_finding(work, f"{peer} makes {rate:,.0f} images/s; batchring {ratios}")


def main() -> None:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=2, help="for each measurement")
    add("--peers", default="", help="a pattern that a peer's name must match")
    add("--baseline", type=Path, help="the programs of another batchring build, as a peer")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="batchring-bench-") as scratch:
        work = work_in(scratch, arguments)
        rates = measure_batchring(work, arguments.programs, arguments.seconds)
        compare_with_peers(work, rates, arguments)


if __name__ == "__main__":
    main()
