"""From a step's number to its position, in constant time."""

from queuesvc._base.errors import ConfigError
from queuesvc._order.schedule import Schedule


def position_of_step(schedule: Schedule, rows: int, origin: int, step: int) -> int:
    """Step 0 is the batch that a stream at `origin` gives next, and step -1 the one that it gave last.

    Going back supposes that the run began at position 0, and kept its batch size and world size.
    """
    width, size = rows * schedule.sharding.stride, schedule.epoch_size
    if schedule.tail == "wrap":
        if step < 0 and origin == schedule.end:  # The last step was cut short.
            origin += -origin % width
        position = origin + step * width
    else:
        start = origin // size * size
        before = (origin - start) // width
        left = start + size - origin
        after = left // width if schedule.tail == "drop" else (left + width - 1) // width
        if -before <= step < after:
            position = origin + step * width
        else:
            beyond = step - after + schedule.steps_per_epoch(rows) if step >= 0 else step + before
            epochs, steps = divmod(beyond, schedule.steps_per_epoch(rows))
            position = start + epochs * size + steps * width
    if position < 0:
        raise ConfigError(f"step {step} from position {origin} is before the start of the stream")
    return position
