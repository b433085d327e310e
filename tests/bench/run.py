"""Times batchring beside its peers and prints the medians as Markdown tables."""

import argparse
import json
import os
import re
import signal
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import report
from cases import CASES, Case
from measure import Daemon, in_python
from sources import MAKERS
from work import Work


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder with JPEGs in or below it")
    add("--programs", type=Path, default=Path(__file__).parents[2] / "build/bin")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--batch-size", type=int, default=64, help="for the rows that have none of their own")
    add("--samples", type=int, default=2000, help="how many files the photos are copied to")
    add("--seconds", type=float, default=2.5, help="for each measurement")
    add("--rounds", type=int, default=3)
    add("--only", default="", help="a pattern that 'group: name' must match")
    add("--peers", default="", help="a pattern that a peer's name must match")
    add("--json", type=Path, help="where to write every round's figures")
    add("--chart", type=Path, help="where to write a chart, as SVG")
    return parser.parse_args()


def can_run(peer: str, device: str) -> bool:
    if peer.startswith("DALI"):
        return bool(find_spec("nvidia") and find_spec("nvidia.dali"))
    if peer == "torchvision GPU" and device == "cpu":
        return False
    return bool(find_spec("torchvision") and (peer != "SPDL" or find_spec("spdl")))


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path):
        self.arguments, self.scratch = arguments, scratch
        self.photos = sorted(
            path for path in arguments.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
        )
        if not self.photos:
            sys.exit(f"there are no JPEGs in {arguments.photos}")
        self.paths: dict[str, Path] = {}

    def settle(self, case: Case) -> Work:
        work, given = case.work, self.arguments
        if work.source not in self.paths:
            (out := self.scratch / work.source).mkdir()
            self.paths[work.source] = MAKERS[work.source](self.photos, out, given.samples)
            os.sync()
        if work.batch_size == Work.batch_size and case.peers:
            work = replace(work, batch_size=given.batch_size)
        path = str(self.paths[work.source])
        return replace(work, path=path, device=given.device, threads=given.threads)

    def measure(self, case: Case, known: dict[tuple[str, Work], float]) -> dict[str, float]:
        """Rows of one round that ask a peer for the same work share its figure."""
        work, given = self.settle(case), self.arguments
        with Daemon(given.programs, work, given.seconds) as daemon:
            figures = case.ours(daemon)
        for peer in case.peers:
            if re.search(given.peers, peer) and can_run(peer, given.device):
                if (peer, work) not in known:
                    known[peer, work] = in_python(peer, work, given.seconds)
                figures[peer] = known[peer, work]
        return figures


def main() -> None:
    arguments = read_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemon is ended too
    cases = [case for case in CASES if re.search(arguments.only, f"{case.group}: {case.name}")]
    rounds: dict[Case, dict[str, list[float]]] = {case: defaultdict(list) for case in cases}
    with tempfile.TemporaryDirectory(prefix="batchring-bench-") as scratch:
        bench = Bench(arguments, Path(scratch))
        for _ in range(arguments.rounds):
            known: dict[tuple[str, Work], float] = {}
            for case in cases:
                figures = bench.measure(case, known)
                print(case.name, {k: round(v, 2) for k, v in figures.items()}, file=sys.stderr)
                for name, value in figures.items():
                    rounds[case][name].append(value)

    rows = []
    for case, each in rounds.items():
        medians = {name: statistics.median(values) for name, values in each.items()}
        rows.append({"group": case.group, "name": case.name, "figures": medians, "rounds": each})
    print(report.tables(rows))
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    if arguments.chart:
        report.chart(rows, arguments.device, arguments.chart)


if __name__ == "__main__":
    main()
