"""NVIDIA DALI, as its own ImageNet example uses it."""

from collections.abc import Iterator
from typing import Any

from nvidia.dali import fn, pipeline_def, types
from work import MEAN, STD, Work


def graph(work: Work, hardware_load: float | None) -> Any:
    train = work.recipe == "train"
    decoding = {"device": "cpu" if work.device == "cpu" else "mixed", "output_type": types.RGB}
    if hardware_load is not None:
        decoding["hw_decoder_load"] = hardware_load
        decoding["preallocate_width_hint"] = decoding["preallocate_height_hint"] = 1600
    files, labels = fn.readers.file(file_root=work.path, shuffle_after_epoch=train)
    if train:
        images = fn.decoders.image_random_crop(
            files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], **decoding
        )
        shape: dict[str, Any] = {"size": [work.size, work.size]}
    else:
        images = fn.decoders.image(files, **decoding)
        shape = {"resize_shorter": work.size * 8 // 7}
    images = fn.resize(images, interp_type=types.INTERP_LINEAR, antialias=True, **shape)
    images = fn.crop_mirror_normalize(
        images,
        dtype=types.FLOAT,
        output_layout="CHW",
        crop=[work.size, work.size],
        mean=[255 * value for value in MEAN],
        std=[255 * value for value in STD],
        mirror=fn.random.coin_flip() if train else 0,
    )
    return images, labels


def batches(work: Work, hardware_load: float | None) -> Iterator[Any]:
    """Leaves them in DALI's own buffers, which saves it the copy that its iterators make.

    `hardware_load` is the JPEG engines' share of the images. None keeps all of DALI's defaults.
    """
    device_id = None if work.device == "cpu" else 0
    pipeline = pipeline_def(graph)(
        work,
        hardware_load,
        batch_size=work.batch_size,
        num_threads=work.threads,
        device_id=device_id,
        prefetch_queue_depth=2 if hardware_load is None else 4,
    )
    pipeline.build()
    while True:
        yield pipeline.run()[0]
