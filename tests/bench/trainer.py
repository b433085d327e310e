"""One process that takes batches from one loader and notes when each arrived.

Usage: trainer.py LOADER WORK_JSON. Prints a line when warm, another when it has taken enough
batches to be timed, and the notes on SIGUSR1.
"""

import json
import signal
import sys
import threading
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from work import WARM_BATCHES, Work


def binding(module: str, work: Work) -> Iterator[Any]:
    loader = import_module(module).Loader(work.path, cache="none", **work.options())
    while True:
        yield from (images for images, _ in loader)


def batches(loader: str, work: Work) -> Iterator[Any]:
    if loader.startswith("batchring"):
        return binding(loader, work)
    if loader.startswith("DALI"):
        import peer_dali

        _, _, load = loader.partition(" hw_decoder_load=")
        return peer_dali.batches(work, float(load) if load else None)
    import peer_torch
    import torch

    torch.set_num_threads(1)
    if loader == "SPDL":
        import peer_spdl

        return peer_spdl.batches(work)
    return {
        "DataLoader": lambda: peer_torch.dataloader(work, peer_torch.with_pillow),
        "torchvision.io": lambda: peer_torch.dataloader(work, peer_torch.with_torchvision),
        "torchvision GPU": lambda: peer_torch.gpu_decode(work),
    }[loader]()


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
    arrivals, work = [], Work(**json.loads(sys.argv[2]))
    for batch in batches(sys.argv[1], work):
        arrivals.append((time.monotonic(), len(batch)))
        if len(arrivals) in (WARM_BATCHES, WARM_BATCHES + 3 * work.threads + 2):
            print(len(arrivals), flush=True)
        if stop.is_set():
            break
    print(json.dumps(arrivals), flush=True)


if __name__ == "__main__":
    main()
