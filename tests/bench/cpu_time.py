"""Measures the daemon's CPU time for each photo, on `cpu` and with the GPU decoding.

It needs no GPU: with LD_LIBRARY_PATH=build/lib/sim, kernels are skipped and copies not counted.
"""

import os
import statistics
import tempfile
from pathlib import Path

from gpu_feed import parser_for, work_in
from measure import Daemon
from work import Work

ROUND_COUNT = 3
SECONDS = 3


def measure_cpu_us(work: Work, programs: Path) -> dict[str, float]:
    cpu_us = {}
    with Daemon(programs, work, SECONDS) as daemon:
        daemon.finish([daemon.start(device="cpu", cache="index")])  # builds the index
        for device in ("cpu", "cuda"):
            for cache in ("none", "index"):
                daemon.steady(device=device, cache=cache, jpeg_decoder="cuda")
                cpu_us[f"device={device} cache={cache}"] = daemon.cpu_us_per_sample
    return cpu_us


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    os.environ["BATCHRING_SIM_SKIP_KERNELS"] = "1"
    with tempfile.TemporaryDirectory(prefix="batchring-bench-") as scratch:
        work = work_in(scratch, arguments)
        rounds = [measure_cpu_us(work, arguments.programs) for _ in range(ROUND_COUNT)]
    for options in rounds[0]:
        print(f"{options}: {statistics.median(cpu_us[options] for cpu_us in rounds):.0f} us")


if __name__ == "__main__":
    main()
