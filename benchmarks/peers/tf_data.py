"""tf.data, autotuned and free to reorder; and the same through the tf.data service, over gRPC, uncompressed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.peers.inputs import cifar_records, files_and_labels, sizes_forever
from benchmarks.workloads import MEAN, STD, WORKLOADS


def _imagenet(path: Any, label: Any) -> tuple[Any, Any]:
    data = tf.io.read_file(path)
    corner, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(data),
        tf.zeros([1, 0, 4]),
        min_object_covered=0.0,
        aspect_ratio_range=(0.75, 1.33),
        area_range=(0.08, 1.0),
        use_image_if_no_bounding_boxes=True,
    )
    crop = tf.io.decode_and_crop_jpeg(data, tf.concat([corner[:2], extent[:2]], 0), channels=3)
    image = tf.image.resize(tf.image.random_flip_left_right(crop), [224, 224], antialias=True)
    return (image - np.array(MEAN, np.float32) * 255) / (np.array(STD, np.float32) * 255), label


def _facenet(path: Any, label: Any) -> tuple[Any, Any]:
    image = tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False)
    image = tf.image.random_flip_left_right(tf.image.random_crop(image, [160, 160, 3]))
    return (tf.cast(image, tf.float32) - 127.5) / 128, label


def _cifar(record: Any) -> tuple[Any, Any]:
    image = tf.cast(tf.transpose(tf.reshape(record[1:], [3, 32, 32]), [1, 2, 0]), tf.float32)
    image = tf.image.random_flip_left_right(tf.image.random_crop(image, [24, 24, 3]))
    image = tf.image.random_contrast(tf.image.random_brightness(image, 63), 0.2, 1.8)
    return tf.image.per_image_standardization(image), record[0]


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    prepare = {"imagenet": _imagenet, "facenet": _facenet, "cifar": _cifar}[workload]
    records = tf.data.Dataset.from_tensor_slices(cifar_records(root) if workload == "cifar" else files_and_labels(root))
    samples = records.shuffle(len(records)).repeat().map(prepare, tf.data.AUTOTUNE, deterministic=False)
    batches = samples.batch(WORKLOADS[workload].batch_size)
    if variant == "service":
        service = tf.data.experimental.service
        dispatcher = service.DispatchServer()
        # A server stops when its object is collected.
        _worker = service.WorkerServer(service.WorkerConfig(dispatcher_address=dispatcher.target.partition("://")[2]))
        batches = batches.apply(
            service.distribute(
                "parallel_epochs",
                dispatcher.target,
                compression=None,
                data_transfer_protocol="grpc",
                target_workers="ANY",
            )
        )
    yield from sizes_forever(batches.prefetch(2))
