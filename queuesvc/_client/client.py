"""`connect`, and what a connection offers."""

import copy
import functools
import inspect
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import zmq

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._client.batch import Batch
from queuesvc._client.batch_reader import BatchReader
from queuesvc._client.collation import Collator
from queuesvc._client.connection import Credentials
from queuesvc._client.input_queue import InputQueue
from queuesvc._client.items import ItemCollator
from queuesvc._client.network import Network
from queuesvc._client.options import Options, json_copy
from queuesvc._client.stream import Stream
from queuesvc._client.subsets import DatasetArgument, as_sent, without_masks
from queuesvc._client.target_collation import TargetCollator
from queuesvc._order.mixture import check_weights
from queuesvc._order.samplers import bucket_sizes, check_sampler, group_of
from queuesvc._order.schedule import TAILS, Schedule
from queuesvc._order.sharding import MAX_POSITION, Sharding
from queuesvc._sample.targets import DEFAULT_MASK_FILL, check_flip_pairs, check_mask_fill, check_targets
from queuesvc._serve import Daemon
from queuesvc._wire import messages as wire
from queuesvc._wire.transport import DEFAULT_ADDRESS, Address, read_key, read_token

RecipeArgument = str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
SizeArgument = int | Sequence[int] | None

_WHOLE_ITEMS: list[JsonDict] = []
"""The recipe with which `Client.items` calls `Client.stream`. Any other empty list means `raw`."""
_ABOUT_IMAGES = {"recipe", "size", "targets", "control", "dtype", "layout", "dynamic_pad", "evaluation"}
_ABOUT_TARGETS = {"box_format", "normalize_boxes", "max_objects", "mask_fill", "flip_pairs"}


@dataclass(frozen=True)
class Description:
    """A dataset, as its daemon has it."""

    name: str
    size: int
    classes: list[str]
    fingerprint: str
    """Equal for copies of the same data, wherever they are stored."""
    recipe: list[JsonDict]
    """The dataset's own steps, with every default filled in."""
    targets: list[str] = field(default_factory=list)
    """What a stream of it can ask for."""
    object_classes: list[str] = field(default_factory=list)
    """Names by object label. Empty where the annotations have only numbers."""
    category_ids: list[int] = field(default_factory=list)
    """COCO's id of each object label."""
    keypoint_names: list[str] = field(default_factory=list)
    flip_pairs: list[list[int]] | None = None
    """The keypoints that a flip swaps, if the annotations tell."""
    annotations_fingerprint: str | None = None
    annotations_error: str | None = None
    """Why the annotations cannot be read. `targets` then lacks theirs."""
    segmentation_classes: int | None = None
    """One more than the largest class id but 255. None for thousands of masks without `mask_values`."""


def connect(
    address: str | Daemon | Sequence[str | Daemon] = DEFAULT_ADDRESS,
    *,
    timeout_s: float = 60,
    token: str | None = None,
    keys: str | os.PathLike[str] | None = None,
    shared_memory: bool = True,
) -> "Client":
    """Connect to a daemon by its address or its `Daemon`, to a list of replicas, or to every address of a host name.

    `timeout_s` is an inactivity timeout: any waiting call, this one too, raises `Unavailable` when no daemon has sent
    anything for that long. `token` defaults to `QUEUESVC_TOKEN`. `keys` is a folder from `queuesvc keygen`, of which a
    client needs `server.key` and `client.key_secret`. Rows from a daemon on this host come through shared memory,
    unless `shared_memory` is false.
    """
    texts = address if isinstance(address, list | tuple) else [address]
    addresses = [Address.parse(text.address if isinstance(text, Daemon) else text) for text in texts]
    if token is None and isinstance(address, Daemon):
        token = address._token
    if not addresses:
        raise ConfigError("connect needs at least one address")
    for each in addresses:
        if each.scheme == "tcp" and (each.host == "*" or not each.port):
            raise ConfigError(f"cannot connect to {each}: use the host and port that the daemon's ready line gives")
    curve = None
    if keys is not None:
        if not isinstance(keys, str | os.PathLike):
            raise ConfigError(f"keys must be the path of a folder, not {type(keys).__name__}")
        folder = Path(keys).expanduser()
        secret = read_key(folder, "client", secret=True)
        curve = read_key(folder, "server"), zmq.curve_public(secret), secret
    credentials = Credentials(read_token(token), curve)
    timeout_s = validation.seconds("timeout_s", timeout_s)
    return Client(Network(addresses, credentials, timeout_s, validation.boolean("shared_memory", shared_memory)))


class Client:
    """A connection, from `connect`. It outlives its daemons, and threads may share it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        weakref.finalize(self, network.close, wait=False)
        try:
            network.wait_until_connected()
        except BaseException:
            self.close()
            raise

    def describe(self, dataset: DatasetArgument = None, *, annotations: bool = True) -> Description:
        """Of a dataset, or of a mixture, whose class names are joined.

        The first call waits for the annotations to be read. `annotations=False` leaves out all that comes from them.
        """
        name, mixture = _name_or_mixture(dataset)
        features = ["mixture"] if mixture else []
        reply = self._network.call(
            lambda request_id: wire.Describe(request_id, name, mixture, annotations or None), features=features
        )
        facts = reply.annotations or {}
        return Description(
            reply.name,
            reply.size,
            reply.classes,
            reply.fingerprint,
            reply.recipe,
            reply.targets,
            object_classes=facts.get("object_classes", []),
            category_ids=facts.get("category_ids", []),
            keypoint_names=facts.get("keypoint_names", []),
            flip_pairs=facts.get("flip_pairs"),
            annotations_fingerprint=facts.get("fingerprint"),
            annotations_error=facts.get("error"),
            segmentation_classes=facts.get("segmentation_classes"),
        )

    def keys(self, dataset: str | None = None, indices: Any = None) -> list[str]:
        """The names of the records at `indices`, or of all."""
        if indices is None:
            indices = np.arange(self._size_of(_name(dataset)))
        wanted = without_masks(_name(dataset), np.atleast_1d(validation.array("indices", indices)), self._size_of)
        size = max(1, min(wire.MAX_KEYS, self._network.limits.max_request_bytes // 16))
        keys = []
        for start in range(0, len(wanted), size):
            keys += self._keys(dataset, wanted[start : start + size])
        return keys

    def labels(self, dataset: str | None = None) -> Array:
        """Every record's label. A Python source that has no `targets` is read through once to learn them."""
        labels = self._network.call(lambda request_id: wire.Labels(request_id, _name(dataset))).values
        if labels is not None:
            return labels.copy()
        options: JsonDict = {"shuffle": False, "epochs": 1, "on_error": "mask", "dynamic_pad": True}
        with self.stream(dataset, batch_size=8, recipe="raw", **options) as stream:
            return np.concatenate([batch.labels for batch in stream])

    def column(self, dataset: str | None, name: str) -> Array:
        """One field of every record, with no picture read. Text comes as an array of `str` objects."""
        if not isinstance(name, str):
            raise ConfigError(f"a column's name must be text, not {validation.shown(name)}")
        reply = self._network.call(lambda number: wire.Column(number, name, _name(dataset)), features=["column"])
        if reply.offsets is None:
            return reply.values.copy()
        data, spans = reply.values.data, itertools.pairwise(reply.offsets.tolist())
        return np.array([str(data[start:stop], "utf-8", "surrogateescape") for start, stop in spans], object)

    def image_sizes(self, dataset: str | None = None) -> Array:
        """int64 (N, 2): each record's upright height and width, or zeros for a bad one.

        The first call has every record read, and waits for that. The daemon keeps the result in its cache folder.
        """
        reply = self._network.call(lambda number: wire.ImageSizes(number, _name(dataset)), features=["image_sizes"])
        return reply.values.astype(np.int64)

    def status(self) -> JsonDict:
        """What `queuesvc status --json` prints. With replicas, it is one replica's."""
        return self._network.call(wire.Status).status

    def reload(self) -> JsonDict:
        """Have the daemon read its configuration again. Waits until new data is indexed, and returns what changed.

        A wrong configuration raises `ConfigError`, and changes nothing. The client must have exactly one daemon.
        """
        with self._network.lock:
            welcomes = {each.address: each.welcome for each in self._network.connections.values() if each.has_answered}
        if len(welcomes) > 1:
            raise ConfigError(f"reload takes one daemon at a time: connect to each of {', '.join(map(str, welcomes))}")
        for address, welcome in welcomes.items():
            if welcome and (refusal := welcome.refusal(["reload"], address)):
                raise refusal
        return self._network.call(wire.Reload).changes

    def stream(
        self,
        dataset: DatasetArgument = None,
        *,
        batch_size: int,
        recipe: RecipeArgument = None,
        size: SizeArgument = None,
        targets: Sequence[str] | None = None,
        box_format: str = "xyxy",
        normalize_boxes: bool = False,
        max_objects: int | None = None,
        mask_fill: int = DEFAULT_MASK_FILL,
        flip_pairs: Sequence[Sequence[int]] | None = None,
        control: int = 0,
        seed: int = 0,
        shuffle: bool = True,
        indices: Any = None,
        sampler: Mapping[str, Any] | None = None,
        epochs: int | None = None,
        tail: str = "wrap",
        rank: int | str = 0,
        world_size: int | None = None,
        start: int = 0,
        dtype: Any = "float32",
        layout: str = "NHWC",
        dynamic_pad: bool = False,
        on_error: str = "raise",
        max_errors: int | None = None,
        prefetch: int | None = None,
        evaluation: bool = False,
        **unknown_options: object,
    ) -> Stream:
        """An iterator of batches of `batch_size` for this rank. `docs/api.md` explains each option."""
        arguments = {name: value for name, value in locals().items() if name not in ("self", "unknown_options")}
        _refuse_unknown(unknown_options, Client.stream)
        batch_size = validation.integer("batch_size", batch_size, 1)
        epochs = None if epochs is None else validation.integer("epochs", epochs, 1)
        rank, world_size = rank_of(rank, world_size)
        if validation.choice("tail", tail, TAILS) == "short" and world_size > 1:
            raise ConfigError("tail='short' would give ranks unequal batches; use 'pad', 'even', 'drop' or 'wrap'")
        collator: Any = ItemCollator() if recipe is _WHOLE_ITEMS else Collator.checked(dtype, layout, dynamic_pad)
        collator.targets = TargetCollator.checked(box_format, normalize_boxes, max_objects, mask_fill)
        sampler = check_sampler(sampler, batch_size)
        collator.bucket_sizes = bucket_sizes(sampler)
        name, mixture = _name_or_mixture(dataset)
        if recipe is _WHOLE_ITEMS and (mixture or bucket_sizes(sampler)):
            raise ConfigError("items and a collate_fn cannot be used with a mixture or buckets; use an ordinary stream")
        subset, max_bytes = without_masks(dataset, indices, self._size_of), self._network.limits.max_request_bytes
        sharding = Sharding(world_size, group_of(sampler))
        request = self._open_request(
            name,
            recipe,
            size,
            targets,
            control,
            seed,
            on_error,
            validation.integer("start", start, 0, MAX_POSITION) + rank * sharding.group,
            evaluation=validation.boolean("evaluation", evaluation),
            shuffle=validation.boolean("shuffle", shuffle),
            sampler=sampler,
            indices=None if subset is None else as_sent(dataset, subset, self._size_of, max_bytes),
            mixture=mixture,
            stride=world_size,
            items=recipe is _WHOLE_ITEMS or None,
            **_target_keys(mask_fill, flip_pairs),
        )
        reader = BatchReader(self._network, request, collator, prefetch, max_errors)
        try:
            schedule = Schedule(reader.opened.epoch_size, epochs, tail, rank, sharding)
            # For `set_options`. These are the checked copies of what the caller or the environment could change.
            arguments |= {"sampler": sampler, "indices": subset, "rank": rank, "world_size": world_size}
            arguments["dataset"] = copy.copy(dataset)
            reopen = functools.partial(self.stream, **arguments)
            return Stream(self, reader, schedule, batch_size, int(start), Options(arguments), reopen)
        except BaseException:
            reader.close()
            raise

    def items(self, dataset: str | None = None, *, batch_size: int, **options: Any) -> Stream:
        """A stream whose batches are lists of a Python source's items, with their types and shapes.

        Takes the options of `stream` that do not concern images. Each list also has a `Batch`'s `indices`,
        `positions` and `valid`.
        """
        if refused := options.keys() & (_ABOUT_IMAGES | _ABOUT_TARGETS):
            raise ConfigError(f"items come as the dataset makes them, so items does not take {min(refused)}")
        return self.stream(dataset, batch_size=batch_size, recipe=_WHOLE_ITEMS, **options)

    def evaluate(self, dataset: DatasetArgument = None, *, batch_size: int, **options: Any) -> "Evaluation":
        """Each record once, in order, under the evaluation form of the recipe, as often as it is iterated.

        Takes the options of `stream` that do not concern order. Rows that only pad a rank are not valid, and have
        the label -100. A mixture's datasets come one after another, whatever their weights.
        """
        if (sampler := check_sampler(options.get("sampler"), batch_size)) and not bucket_sizes(sampler):
            raise ConfigError("evaluate gives each record once, so it does not take sampler, unless that is buckets")
        if refused := options.keys() & {"shuffle", "epochs", "start", "evaluation"}:
            raise ConfigError(f"evaluate gives each record once, in order, so it does not take {min(refused)}")
        if options.get("on_error") == "substitute":
            raise ConfigError("on_error='substitute' would count some records twice; evaluate takes 'raise' or 'mask'")
        validation.choice("tail", options.setdefault("tail", "even"), ("even", "pad", "short"))
        return Evaluation(self, dataset, options | {"batch_size": batch_size})

    def input_queue(
        self,
        dataset: str | None = None,
        *,
        recipe: RecipeArgument = None,
        size: SizeArgument = None,
        targets: Sequence[str] | None = None,
        box_format: str = "xyxy",
        normalize_boxes: bool = False,
        max_objects: int | None = None,
        mask_fill: int = DEFAULT_MASK_FILL,
        flip_pairs: Sequence[Sequence[int]] | None = None,
        control: int = 0,
        seed: int = 0,
        capacity: int = 2_000_000,
        start: int = 0,
        dtype: Any = "float32",
        layout: str = "NHWC",
        dynamic_pad: bool = False,
        on_error: str = "raise",
        max_errors: int | None = None,
        prefetch: int | None = None,
        **unknown_options: object,
    ) -> InputQueue:
        """A queue into which the trainer puts the rows that it wants. A row's position is `start` plus its number."""
        _refuse_unknown(unknown_options, Client.input_queue)
        if isinstance(dataset, Mapping):
            raise ConfigError(
                "an input queue has the rows that you enqueue, so it takes no mixture; open a queue for each dataset, "
                "or give the weights to client.stream"
            )
        capacity = validation.integer("capacity", capacity, 1)
        collator = Collator.checked(dtype, layout, dynamic_pad)
        collator.targets = TargetCollator.checked(box_format, normalize_boxes, max_objects, mask_fill)
        request = self._open_request(
            dataset, recipe, size, targets, control, seed, on_error, start, **_target_keys(mask_fill, flip_pairs)
        )
        return InputQueue(self, BatchReader(self._network, request, collator, prefetch, max_errors), capacity)

    def close(self) -> None:
        """End every stream and queue. Their waiting calls raise `Cancelled`."""
        self._network.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keys(self, dataset: str | None, indices: Array) -> list[str]:
        return self._network.call(lambda request_id: wire.Keys(request_id, indices, _name(dataset))).keys

    def _size_of(self, dataset: str | None) -> int:
        return self.describe(dataset, annotations=False).size

    def _open_request(
        self,
        dataset: Any,
        recipe: Any,
        size: Any,
        targets: Any,
        control: int,
        seed: int,
        on_error: str,
        start: int,
        **order: Any,
    ) -> wire.Open:
        if not (recipe is None or isinstance(recipe, str | Mapping)) and not (
            isinstance(recipe, list | tuple) and all(isinstance(step, Mapping) for step in recipe)
        ):
            raise ConfigError(f"recipe must be a name or a list of step dicts, or a table, not {recipe!r:.200}")
        return wire.Open(
            next(self._network.request_ids),
            _name(dataset),
            json_copy("recipe", recipe, min(self._network.limits.max_request_bytes, wire.MAX_HEADER_BYTES)),
            None if size is None else validation.size("size", size),
            control=validation.integer("control", control),
            seed=validation.integer("seed", seed, -(2**63), 2**64 - 1),
            on_error=validation.choice("on_error", on_error, wire.ON_ERROR),
            start=validation.integer("start", start, 0, MAX_POSITION),
            targets=None if targets is None else check_targets(targets),
            **order,
        )


class Evaluation:
    """One pass over a dataset for each iteration, from `Client.evaluate`. Its length is the number of batches."""

    def __init__(self, client: Client, dataset: DatasetArgument, options: JsonDict) -> None:
        self._open = functools.partial(client.stream, dataset, shuffle=False, epochs=1, evaluation=True, **options)
        with self._open() as stream:
            self._length = stream.steps_per_epoch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        return self._open()


def _name(dataset: object) -> str | None:
    if isinstance(dataset, Mapping):
        raise ConfigError(f"this call takes one dataset, not a mixture; make it for each of {list(dataset)!r:.200}")
    if dataset is not None and not isinstance(dataset, str):
        raise ConfigError(f"dataset must be a name, not {dataset!r:.200}")
    return dataset


def _name_or_mixture(dataset: object) -> tuple[str | None, list[wire.Share] | None]:
    if isinstance(dataset, Mapping):
        return None, [wire.Share(*share) for share in check_weights(dataset).items()]
    return _name(dataset), None


def _target_keys(mask_fill: object, flip_pairs: object) -> JsonDict:
    """Those of `open`. They are left out while they have their defaults."""
    fill = check_mask_fill(mask_fill)
    return {
        "mask_fill": None if fill == DEFAULT_MASK_FILL else fill,
        "flip_pairs": None if flip_pairs is None else check_flip_pairs(flip_pairs),
    }


def _refuse_unknown(options: Mapping[str, object], method: Callable[..., object]) -> None:
    if options:
        parameters = inspect.signature(method).parameters.values()
        known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        raise unknown("option", next(iter(options)), known)


def rank_of(rank: int | str, world_size: int | None) -> tuple[int, int]:
    if isinstance(rank, str) and rank == "auto":
        try:
            rank, found = int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)
        except ValueError as error:
            raise ConfigError(f"rank='auto' needs integers in RANK and WORLD_SIZE: {error}") from None
        world_size = found if world_size is None else world_size
    world_size = 1 if world_size is None else validation.integer("world_size", world_size, 1)
    if validation.integer("rank", rank) >= world_size:
        raise ConfigError(f"rank {rank} must be below world_size, which is {world_size}")
    return int(rank), world_size
