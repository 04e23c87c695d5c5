import os

import pytest

from queuesvc._base import system


def fake_root(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b\n", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "1000000\n"}),
        ("0::/\n", {"cpu.max": "100000 100000", "memory.max": "max", "memory.high": "1000000"}),
        (
            "3:cpu,cpuacct:/docker/x\n2:memory:/docker/x\n",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_defaults_respect_the_cgroup(tmp_path, membership, files):
    root = fake_root(tmp_path, membership, files)
    assert (system.usable_cpus(root), system.usable_memory(root)) == (1, 1_000_000)


def test_without_cgroups_the_machine_decides(tmp_path):
    assert 1 <= system.usable_cpus(tmp_path) <= os.cpu_count()
    assert system.usable_memory(tmp_path) > 10**8


def test_shared_file_without_memfd_leaves_no_name(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(system.shared_file("test", 4096), "rb") as file:
        assert (os.fstat(file.fileno()).st_nlink, file.read()) == (0, bytes(4096))


def test_cpu_time_of_a_process_that_is_gone_is_zero():
    assert system.cpu_and_wait_s(2**31) == (0.0, 0.0)
