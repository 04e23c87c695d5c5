"""What needs no cluster. The rest is in checks/ray."""

import sys

import pytest

import queuesvc.ray
from queuesvc import ConfigError


def node(name, alive=True, labels=None, **resources):
    row = {"NodeID": name, "NodeManagerAddress": "192.0.2.1", "Alive": alive}
    return row | {"Labels": labels or {}, "Resources": resources}


TABLE = [
    node("c", labels={"role": "feeder"}, CPU=8.0, disk=1.0),
    node("b", labels={"role": "feeder"}, CPU=4.0),
    node("a"),
    node("dead", alive=False, labels={"role": "feeder"}, disk=1.0),
]


def chosen(ids=None, labels=None, resource=None):
    return "".join(each.id for each in queuesvc.ray._choose(TABLE, ids, labels, resource))


def test_the_public_names():
    assert queuesvc.ray.__all__ == ["Daemons", "serve"]


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match=r"pip install 'queuesvc\[ray\]'"):
        queuesvc.ray.serve("pictures")


def test_the_live_nodes_that_meet_every_condition_are_chosen():
    assert chosen() == "abc"
    assert chosen(ids="b") == "b"
    assert chosen(labels={"role": "feeder"}) == "bc"
    assert chosen(resource="disk") == "c"
    assert chosen(ids=["a", "b", "b"], labels={"role": "feeder"}) == "b"


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"ids": ["a", "dead"]}, "unknown live node 'dead'"),
        ({"ids": []}, r"no live node has node_ids=\[\]"),
        ({"ids": "a", "resource": "disk"}, r"no live node has node_ids=\['a'\] and node_resource='disk'"),
        ({"labels": "feeder"}, "node_labels must be a dict"),
        ({"resource": {"disk": 1}}, "node_resource must be the name"),
    ],
)
def test_a_choice_that_cannot_be_met_says_why(conditions, message):
    with pytest.raises(ConfigError, match=message):
        chosen(**conditions)
