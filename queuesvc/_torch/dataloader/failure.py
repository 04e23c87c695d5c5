"""Carries an exception from a worker to the program, where it is raised with its own type."""

import traceback
from dataclasses import dataclass

_PLAIN = (str, bytes, int, float, type(None))


class _Unquoted(str):
    """`KeyError` shows the `repr` of its message, which would put a whole traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Failure:
    kind: type[BaseException]
    message: str
    attributes: dict[str, object]

    @classmethod
    def of(cls, error: BaseException, worker_id: int) -> "Failure":
        original = "".join(traceback.format_exception(error))
        message = f"Caught {type(error).__name__} in DataLoader worker process {worker_id}.\nOriginal {original}"
        attributes = {name: value for name, value in vars(error).items() if isinstance(value, _PLAIN)}
        return cls(type(error), message, attributes | ({"errno": error.errno} if isinstance(error, OSError) else {}))

    def error(self) -> BaseException:
        try:
            # Its constructor may want other arguments than a message.
            error = self.kind.__new__(self.kind)
            error.args = (_Unquoted(self.message),)
            for name, value in self.attributes.items():
                setattr(error, name, value)
            if self.message not in str(error):
                error.add_note(self.message)
        except Exception:
            return RuntimeError(self.message)
        return error
