"""Daemons on the nodes of a Ray cluster. Ray places and restarts them, and pixels still travel over ZeroMQ."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from queuesvc import _serve
from queuesvc._base import launch, validation
from queuesvc._base.errors import ConfigError, Error, Unavailable
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._wire.transport import TOKEN_VARIABLE, Address

__all__ = ["Daemons", "serve"]

_log = logging.getLogger("queuesvc")

_POLL_S, _STOP_S = 0.25, 10.0
_MIN_BACKOFF_S, _MAX_BACKOFF_S = 1.0, 30.0

# Ray ends an actor once nothing refers to it, and a caller may well keep only the addresses.
_running: set["Daemons"] = set()


class Daemons:
    """Running daemons, from `serve`."""

    addresses: list[str]
    """What to give `connect`. A daemon keeps its address when it is restarted."""
    actors: list[Any]
    """Ray's handles, in the same order."""

    def __init__(self) -> None:
        self.addresses, self.actors = [], []
        _running.add(self)

    def close(self) -> None:
        """Stop the daemons, and give their CPUs back to Ray."""
        ray = _import_ray()
        if self in _running and self.actors and ray.is_initialized():
            with contextlib.suppress(ray.exceptions.RayError):
                stops = [actor.stop.remote() for actor in self.actors]
                ray.wait(stops, num_returns=len(stops), timeout=_STOP_S)
            for actor in self.actors:
                # A handle from before `ray.shutdown` is a ValueError, and its actor has gone already.
                with contextlib.suppress(ray.exceptions.RayError, ValueError):
                    ray.kill(actor, no_restart=True)
        _running.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve(
    source: str | os.PathLike[str] | None = None,
    *,
    node_ids: str | Sequence[str] | None = None,
    node_labels: Mapping[str, str] | None = None,
    node_resource: str | None = None,
    port: int = 0,
    num_cpus: int | None = None,
    timeout_s: float = 60,
    **options: Any,
) -> Daemons:
    """Start a daemon on each live node that meets all of the `node_` conditions, and return once all are ready.

    `source` and `options` are those of `queuesvc.serve`, and paths are read on each node. `token` defaults to this
    process's `QUEUESVC_TOKEN`. A daemon listens on its node's address, at `port` or at a free one. It has `workers`
    for half of the node's CPUs by default, and reserves one CPU for each, or `num_cpus`. `timeout_s` bounds the wait
    for Ray to place them. They stop at the end of a `with` block, on `close()`, or when this process leaves Ray.
    """
    ray = _import_ray()
    if source is not None and not isinstance(source, str | os.PathLike):
        raise ConfigError(f'source must be a path, not {type(source).__name__}; for a dataset, pass python="module:f"')
    if "bind" in options:
        raise ConfigError("each daemon listens on its own node's address, so give port instead of bind")
    port, timeout_s = validation.integer("port", port, 0, 65535), validation.seconds("timeout_s", timeout_s)
    num_cpus = None if num_cpus is None else validation.integer("num_cpus", num_cpus)
    if not ray.is_initialized():
        raise ConfigError("Ray is not connected: call ray.init() first")
    nodes = _choose(ray.nodes(), node_ids, node_labels, node_resource)
    token = options.pop("token", None) or os.environ.get(TOKEN_VARIABLE)
    settings = _Settings(None if source is None else os.fspath(source), options | {"token": token})
    daemons = Daemons()
    try:
        _start(ray, daemons, nodes, settings, port, num_cpus, timeout_s)
    except BaseException:
        daemons.close()
        raise
    return daemons


def _import_ray() -> Any:
    try:
        import ray
        import ray.util.scheduling_strategies
    except ImportError as error:
        raise ConfigError(f"queuesvc.ray needs Ray ({error}): pip install 'queuesvc[ray]'") from None
    return ray


@dataclass(frozen=True)
class _Node:
    id: str
    host: str
    cpus: int

    def __str__(self) -> str:
        return f"the Ray node {self.host} ({self.id[:8]})"


@dataclass(frozen=True)
class _Settings:
    """What to serve. It travels as an argument: Ray puts a `runtime_env` on command lines and in logs."""

    source: str | None
    options: JsonDict = field(repr=False)


def _choose(table: Sequence[JsonDict], ids: Any, labels: Any, resource: Any) -> list[_Node]:
    """The nodes of Ray's table that meet every condition, in an order that does not depend on the table's."""
    rows = [row for row in table if row["Alive"]]
    if ids is not None:
        ids, live = [ids] if isinstance(ids, str) else list(ids), [row["NodeID"] for row in rows]
        if missing := [each for each in ids if each not in live]:
            raise unknown("live node", missing[0], live, "node_ids")
        rows = [row for row in rows if row["NodeID"] in ids]
    if labels is not None:
        if not isinstance(labels, Mapping):
            raise ConfigError(f"node_labels must be a dict, such as {{'role': 'feeder'}}, not {labels!r}")
        rows = [row for row in rows if labels.items() <= row.get("Labels", {}).items()]
    if resource is not None:
        if not isinstance(resource, str):
            raise ConfigError(f"node_resource must be the name of a resource, not {resource!r}")
        rows = [row for row in rows if row["Resources"].get(resource)]
    if not rows:
        given = {"node_ids": ids, "node_labels": labels, "node_resource": resource}
        wanted = " and ".join(f"{name}={value!r}" for name, value in given.items() if value is not None)
        raise ConfigError(f"no live node has {wanted}; `ray.nodes()` lists them")
    nodes = [_Node(row["NodeID"], row["NodeManagerAddress"], int(row["Resources"].get("CPU", 0))) for row in rows]
    return sorted(nodes, key=lambda node: (node.host, node.id))


def _start(
    ray: Any,
    daemons: Daemons,
    nodes: list[_Node],
    settings: _Settings,
    port: int,
    num_cpus: int | None,
    timeout_s: float,
) -> None:
    def on(node: _Node, **more: Any) -> Any:
        pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        return ray.remote(scheduling_strategy=pinned, **more)

    calls = {on(node, num_cpus=0)(_settings_for_node).remote(settings, node, port): node for node in nodes}
    per_node = _results(ray, calls, timeout_s, "it does not answer")
    for node in nodes:
        cpus = min(per_node[node].options["workers"], node.cpus) if num_cpus is None else num_cpus
        actor_class = on(node, num_cpus=cpus, max_restarts=-1, max_task_retries=-1)(_DaemonActor)
        daemons.actors.append(actor_class.remote(per_node[node]))
        daemons.addresses.append(per_node[node].options["bind"])
    waiting = dict(zip(nodes, daemons.actors, strict=True))
    while waiting:
        calls = {actor.start_result.remote(): node for node, actor in waiting.items()}
        ready = _results(ray, calls, timeout_s + _POLL_S, "are its CPUs taken? Lower workers or num_cpus")
        waiting = {node: actor for node, actor in waiting.items() if not ready[node]}


def _results(ray: Any, calls: dict[Any, _Node], timeout_s: float, timeout_hint: str) -> dict[_Node, Any]:
    """Each node's result. The first failure is raised, as the error that it was on its node."""
    results, deadline = {}, time.monotonic() + timeout_s
    while calls:
        done, _ = ray.wait(list(calls), timeout=max(deadline - time.monotonic(), 0))
        if not done:
            node = next(iter(calls.values()))
            raise Unavailable(f"Ray has not placed a daemon on {node} after {timeout_s:.0f} s: {timeout_hint}")
        node = calls.pop(done[0])
        try:
            results[node] = result = ray.get(done[0])
        except ray.exceptions.RayError as error:
            raise Unavailable(f"cannot run on {node}, which needs this version of queuesvc: {error}") from None
        if isinstance(result, Error):
            raise type(result)(f"on {node}: {result}")
    return results


# The rest runs on the nodes. Errors are returned, because Ray would wrap a raised one in its own type and traceback.


def _settings_for_node(settings: _Settings, node: _Node, port: int) -> _Settings | Error:
    """The settings with this node's address and workers in it.

    Ray restarts an actor with the arguments that it first had, so the port must be known before the actor exists.
    """
    from queuesvc._config.config import load_config
    from queuesvc._daemon.listener import check_access

    try:
        bind = {"bind": str(Address("tcp", node.host, port or _free_port(node.host)))}
        config = load_config(settings.source, settings.options | bind, {"workers": max(node.cpus // 2, 1)})
        check_access(config)
    except Error as error:
        return error
    return _Settings(settings.source, settings.options | bind | {"workers": config.workers})


def _free_port(host: str) -> int:
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.getsockname()[1]


class _DaemonActor:
    """The actor. It keeps one private daemon running, and that daemon ends by itself if this process does."""

    def __init__(self, settings: _Settings) -> None:
        self._order = settings
        self._daemon: _serve.Daemon | None = None
        self._failure: Error | None = None
        self._tried, self._stopping = threading.Event(), threading.Event()
        threading.Thread(target=self._supervise, name="queuesvc-supervisor", daemon=True).start()

    def __repr__(self) -> str:
        return f"queuesvc {self._order.options['bind']}"  # Ray puts this before each line that it forwards.

    def start_result(self) -> bool | Error:
        """Whether the daemon is ready, or why it could not start. Never blocks for long, so that `stop` can run."""
        return self._tried.wait(_POLL_S) and (self._failure or True)

    def stop(self) -> None:
        self._stopping.set()
        if self._daemon is not None:
            self._daemon.close()

    def _supervise(self) -> None:
        backoff_s = 0.0
        while not self._stopping.wait(backoff_s):
            began = time.monotonic()
            message = self._run_once()
            was_steady = time.monotonic() - began > _MAX_BACKOFF_S
            backoff_s = _MIN_BACKOFF_S if was_steady else min(max(2 * backoff_s, _MIN_BACKOFF_S), _MAX_BACKOFF_S)
            if message and not self._stopping.is_set():
                _log.warning("%s; starting it again in %g s", message, backoff_s)

    def _run_once(self) -> str | None:
        """Run a daemon to its end, and return what is worth logging."""
        try:
            self._daemon, self._failure = _serve.serve(self._order.source, **self._order.options), None
        except (Error, OSError) as error:
            # `start_result` reports a first failure. After a restart, the old daemon may only still hold the port.
            message = f"the daemon cannot start: {error}" if self._tried.is_set() else None
            self._failure = error if isinstance(error, Error) else Unavailable(f"the daemon cannot start: {error}")
            self._tried.set()
            return message
        self._tried.set()
        with self._daemon as daemon:
            return None if self._stopping.is_set() else f"the daemon {launch.how_it_ended(daemon.wait())}"
