"""`queuesvc preview SOURCE_OR_ADDRESS -o FILE.png`."""

import argparse
import json
from pathlib import Path

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, OutOfRange
from queuesvc._base.text import printable
from queuesvc._base.types import JsonDict
from queuesvc._cli import preview_inputs as inputs
from queuesvc._cli.options import add_source_arguments
from queuesvc._client.stream import Stream
from queuesvc._order.samplers import bucket_sizes, check_sampler, group_name, group_of
from queuesvc._order.schedule import TAILS, Schedule
from queuesvc._order.sharding import Sharding
from queuesvc._preview.grid import draw_grid, png_bytes, title_of
from queuesvc._preview.steps import position_of_step
from queuesvc._preview.tiles import fetch_tiles

_DEFAULT_ROWS, _MAX_ROWS = 32, 2048
_STATE_OPTIONS = ("seed", "shuffle", "sampler")
_PASSED_OPTIONS = ("control", "rank", "world_size", "tail", "epochs", "on_error", "evaluation")
_DRAWN_TARGETS = ("boxes", "masks", "keypoints", "segmentation")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE_OR_ADDRESS [-o FILE.png] [options]"
    parser.epilog = (
        "A SOURCE gets a private daemon, of two workers unless --workers is given. In its place you may give a "
        "running daemon's address; a token is then read from QUEUESVC_TOKEN."
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE.png", type=Path, default=Path("preview.png"), help="default: preview.png")
    add("--json", action="store_true", help="print each row's position, index, key and label")
    add = parser.add_argument_group("which batch").add_argument
    add("--position", metavar="N", type=int, help="where the stream stands (default: 0, or the state's)")
    add("--state", metavar="FILE", type=Path, help="JSON of state_dict(): dataset, order, position and options")
    add("--step", metavar="N", type=int, default=0, help="batches from there: 0 is the next, and -1 the one before")
    add = parser.add_argument_group("the trainer's stream").add_argument
    add(
        "--dataset",
        metavar="NAME|JSON",
        help='or a mixture, such as {"a": 3, "b": 1} (default: train, or the only one)',
    )
    add("--batch-size", metavar="N", type=int, help=f"default: {_DEFAULT_ROWS}")
    add("--recipe", metavar="NAME|JSON", help="a name or a list of steps (default: the dataset's)")
    add("--size", metavar="N|HxW", help="default: the dataset's")
    add("--targets", metavar="NAME,...", help="what to draw, such as masks,keypoints (default: the recipe's)")
    add("--evaluation", action="store_true", help="use the evaluation form of the recipe")
    add("--control", metavar="FLAGS", type=int, default=0, help="control flags for every sample (default: 0)")
    add("--seed", metavar="N", type=int, help="default: 0")
    add("--no-shuffle", dest="shuffle", action="store_const", const=False, help="take the records in order")
    add("--sampler", metavar="KIND|JSON", help='such as balanced, or {"kind": "window", "size": 1000}')
    add("--indices", metavar="FILE", type=Path, help="the subset: a .npy file or mask, a JSON list, or a number a line")
    add("--rank", metavar="N", type=int, default=0, help="default: 0")
    add("--world-size", metavar="N", type=int, default=1, help="default: 1")
    add("--tail", choices=TAILS, default="wrap", help="default: wrap; a torch Loader uses even, or drop")
    add("--epochs", metavar="N", type=int, help="default: endless")
    add("--on-error", choices=("mask", "substitute"), default="mask", help="default: mask, which shows bad records")
    add = parser.add_argument_group("how to reach a daemon").add_argument
    add("--keys", metavar="DIR", help="the folder of CURVE keys")
    add("--timeout-s", metavar="SECONDS", type=float, default=10.0, help="inactivity timeout (default: 10)")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _check_output(args.output)
    state = inputs.read_state(args.state) if args.state else {}
    options = _stream_options(args, state)
    if isinstance(state.get("options"), dict):
        # Loading the state would put its options in place of the flags.
        flags = {name: options[name] for name in ("recipe", "size", "control") if options.get(name)}
        state["options"] |= flags
    chosen = inputs.name_or_json("--dataset", args.dataset) or inputs.dataset_in(state)
    mixture = chosen if isinstance(chosen, dict) else None
    with inputs.client_for(args, options) as client:
        dataset = client.describe(chosen)
        try:
            tiles = fetch_tiles(client, dataset, options, lambda stream: _seek(stream, args, options, state), mixture)
        except OutOfRange as error:
            raise ConfigError(f"there is no such batch: {error}") from None
    title = title_of(dataset.name, tiles) + f", seed {options.get('seed', 0)}"
    if args.world_size > 1:
        title += f", rank {args.rank} of {args.world_size}"
    if args.step:
        title += f", step {args.step} in batches of {args.batch_size} with --tail {args.tail}"
    try:
        args.output.write_bytes(png_bytes(draw_grid(tiles, title)))
    except OSError as error:
        raise ConfigError(f"cannot write {str(args.output)!r}: {error.strerror}") from None
    if args.json:
        print(json.dumps({"dataset": dataset.name, "rows": [tile.as_json() for tile in tiles]}))
    else:
        print(printable(f"wrote {args.output}: {title}"))
        offered = [target for target in dataset.targets if target in _DRAWN_TARGETS]
        if offered and not any(tile.shows_targets for tile in tiles):
            print(f"this recipe draws no targets; --targets takes any of {','.join(offered)}")
    return 0


def _check_output(path: Path) -> None:
    """Before the dataset is indexed, which can take minutes."""
    if path.suffix.lower() != ".png" and not path.is_char_device():
        raise ConfigError(f"the grid is a PNG, so -o must end in .png, not {str(path)!r}")
    if not path.parent.is_dir():
        raise ConfigError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}")


def _stream_options(args: argparse.Namespace, state: JsonDict) -> JsonDict:
    """A flag beats the state, which then refuses the stream by naming the difference."""
    if args.step and args.batch_size is None:
        raise ConfigError("--step needs the trainer's --batch-size, and its --world-size and --tail if it set them")
    if state.get("indices") and args.indices is None:
        raise ConfigError("the state is of a subset, and holds only a digest of it; give the subset with --indices")
    given = {
        "seed": args.seed,
        "shuffle": args.shuffle,
        "sampler": inputs.name_or_json("--sampler", args.sampler),
        "recipe": inputs.name_or_json("--recipe", args.recipe),
        "size": None if args.size is None else inputs.read_size(args.size),
        "targets": None if args.targets is None else args.targets.replace(",", " ").split(),
        "indices": args.indices and inputs.read_indices(args.indices),
    }
    options = {name: state[name] for name in _STATE_OPTIONS if name in state}
    options |= {name: value for name, value in given.items() if value is not None}
    sampler = check_sampler(options.get("sampler"), args.batch_size or _DEFAULT_ROWS)
    groups = 1 if bucket_sizes(sampler) else max(_DEFAULT_ROWS // group_of(sampler), 1)
    rows = groups * group_of(sampler) if args.batch_size is None else args.batch_size
    options["batch_size"] = validation.integer("--batch-size", rows, 1, _MAX_ROWS)
    return options | {name: getattr(args, name) for name in _PASSED_OPTIONS}


def _seek(stream: Stream, args: argparse.Namespace, options: JsonDict, state: JsonDict) -> None:
    if state:
        stream.load_state_dict(state)
    origin = stream.position if args.position is None else validation.integer("--position", args.position)
    sampler = check_sampler(options.get("sampler"), stream.batch_size)
    sharding = Sharding(args.world_size, group_of(sampler))
    schedule = Schedule(stream.epoch_size, args.epochs, args.tail, args.rank, sharding)
    position = position_of_step(schedule, stream.batch_size, origin, args.step)
    if position % sharding.group:
        raise ConfigError(f"--position {position} is not a multiple of {group_name(sampler)} ({sharding.group})")
    stream.load_state_dict(stream.state_dict() | {"position": position})
