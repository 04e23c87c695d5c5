"""A private network like Compose's: a namespace for each host, a bridge, and DNS. Nothing leads out of it."""

import contextlib
import os
import subprocess

from checks.image.tools import from_debian, run

_SUBNET = "10.213.0"
NAME_SERVER = f"{_SUBNET}.1"


@contextlib.contextmanager
def _namespace(name):
    name = f"queuesvc-{os.getpid()}-{name}"
    run("ip", "netns", "add", name)
    try:
        run("ip", "-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        run("ip", "netns", "delete", name)


def _plug(switch, host, number):
    run("ip", "-n", switch, "link", "add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns", host)
    run("ip", "-n", switch, "link", "set", f"port{number}", "master", "bridge0", "up")
    run("ip", "-n", host, "address", "add", f"{_SUBNET}.{number}/24", "dev", "eth0")
    run("ip", "-n", host, "link", "set", "eth0", "up")


@contextlib.contextmanager
def network(names):
    """Gives a namespace for each of `names`, in order. A name that repeats gets several addresses in DNS."""
    from_debian(ip="iproute2", dnsmasq="dnsmasq-base")
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(_namespace("switch"))
        run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        run("ip", "-n", switch, "address", "add", f"{NAME_SERVER}/24", "dev", "bridge0")
        hosts, records = [], []
        for number, name in enumerate(names, 2):
            hosts.append(stack.enter_context(_namespace(f"{name}{number}")))
            records.append(f"--host-record={name},{_SUBNET}.{number}")
            _plug(switch, hosts[-1], number)
        options = ["--keep-in-foreground", "--conf-file=/dev/null", "--pid-file", "--no-resolv", "--no-hosts"]
        server = stack.enter_context(
            subprocess.Popen(["ip", "netns", "exec", switch, "dnsmasq", *options, "--local=//", *records])
        )
        stack.callback(server.terminate)
        yield hosts
