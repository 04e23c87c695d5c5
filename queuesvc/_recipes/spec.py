"""How a step is declared: a class with its typed arguments. `queuesvc_workers.transforms` implements it."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values

REQUIRED: Any = object()
STEPS: dict[str, type["StepSpec"]] = {}
"""Every declared step, by its op."""

_CONDITIONS = ("p", "when", "unless")


class Argument(NamedTuple):
    check: values.Check
    default: Any
    added: bool

    def is_default(self, value: object) -> bool:
        return self.default is not REQUIRED and value == self.check(self.default)


def argument(check: values.Check, default: Any = REQUIRED, *, added: bool = False) -> Any:
    """Declares an argument. The default goes through `check` too.

    An argument that is `added` to a released step is left out of the resolved step while it has its default, because
    clients compare resolved recipes when they reconnect.
    """
    return Argument(check, default, added)


class Shape(NamedTuple):
    """What is known of an image's shape before any record is read."""

    height: int | None = None
    width: int | None = None
    channels: int | None = None
    flat: bool = False

    def check_per_channel(self, name: str, given: list[Any]) -> None:
        if self.channels is not None and len(given) not in (1, self.channels):
            raise ConfigError(f"{name} has {len(given)} values but the image has {self.channels} channel(s)")


class Effect(Enum):
    """What a step does to a scale and offset that have not been applied yet."""

    KEEPS = auto()
    """It picks or moves pixels, or works on the uint8 levels, so they can be left for later."""
    SCALES = auto()
    """It changes nothing but the scale and offset."""
    APPLIES = auto()
    """It needs the real values, so after a step that scales, the image becomes float32."""


class Alternative(NamedTuple):
    """One of the things that a step chooses between."""

    weight: float
    steps: list["StepSpec"]


class StepSpec:
    """One step of a resolved recipe. Its methods raise `ConfigError` with the reason alone."""

    op: ClassVar[str]
    arguments: ClassVar[dict[str, Argument]]
    """In their order in a resolved step: the class's own, those that it inherits, then `p`, `when` and `unless`."""
    ignored: ClassVar[tuple[str, ...]] = ()
    """torchvision's arguments that cannot change the result. They are accepted, and left out of the resolved step."""
    takes_flat: ClassVar[bool] = False
    """Whether it may follow `flatten`."""

    p: float = argument(values.number(0, 1), 1)
    when: int = argument(values.integer(0, 2**63 - 1), 0)
    unless: int = argument(values.integer(0, 2**63 - 1), 0)

    def __init_subclass__(cls, op: str | None = None) -> None:
        if op is not None:
            names = [name for base in cls.__mro__ for name, value in vars(base).items() if isinstance(value, Argument)]
            names.sort(key=_CONDITIONS.__contains__)
            cls.op, cls.arguments = op, {name: getattr(cls, name) for name in names}
            STEPS[op] = cls

    def __init__(self, given: JsonDict) -> None:
        """Checks each argument, and fills in the defaults."""
        for name, (check, default, _) in self.arguments.items():
            value = given.get(name, default)
            if value is REQUIRED:
                raise ConfigError(f"{name} is missing")
            try:
                setattr(self, name, check(value))
            except values.Expected as error:
                raise ConfigError(f"{name} must be {error}, not {values.shown(value)}") from None
        if self.when and not self.when & ~self.unless:
            raise ConfigError(f"when = {self.when} with unless = {self.unless} can never apply")
        self.check()

    def resolved(self) -> JsonDict:
        """The step as plain data, as it is sent to clients and workers."""
        omitted = {name for name, each in self.arguments.items() if each.added and each.is_default(vars(self)[name])}
        return {"op": self.op} | {name: vars(self)[name] for name in self.arguments if name not in omitted}

    @property
    def always_applies(self) -> bool:
        return self.p == 1 and not self.when and not self.unless

    @property
    def is_random(self) -> bool:
        return 0 < self.p < 1 or (self.p == 1 and (self.draws or len(self.alternatives) > 1))

    # What a step may override.

    @property
    def draws(self) -> bool:
        """Whether anything but `p` is random."""
        return False

    @property
    def chance(self) -> float:
        """That the step applies to a sample."""
        return self.p

    @property
    def alternatives(self) -> list[Alternative]:
        """If there are any, one is drawn and takes the step's place. A list of filters gives one for each."""
        filters = vars(self).get("interpolation")
        if not isinstance(filters, list):
            return []
        unconditional = self.resolved() | {"p": 1, "when": 0, "unless": 0}
        return [Alternative(1, [type(self)(unconditional | {"interpolation": name})]) for name in filters]

    @property
    def comes_first(self) -> bool:
        """Whether it must follow `decode` directly."""
        return False

    @property
    def effect(self) -> Effect:
        return Effect.APPLIES

    @property
    def flips(self) -> bool:
        """Whether it may give a mirror image, in which left and right keypoints change places."""
        return False

    def check(self) -> None:
        """Rules that span several arguments."""

    def check_targets(self, targets: Sequence[str]) -> None:
        """Refuse a stream with a target that the step cannot move, or without one that it needs."""

    def shape_after(self, shape: Shape) -> Shape:
        return shape

    def min_size_after(self) -> tuple[int, int]:
        """The least height and width that it gives any image, for checking limits where the records decide the size."""
        return 1, 1
