"""The defaults for memory and threads, under the files that the kernel shows."""

import os

import pytest

from evrun.daemon import cgroups, settings

MIB = 1 << 20
NO_LIMIT_IN_V1 = "9223372036854771712"


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))

    def defaults(cgroup, mounts, files, **flags):
        lines = [
            f"30 20 0:26 {root} {tmp_path}/{point} rw shared:4 - {kind} cgroup rw,{options}"
            for root, point, kind, options in mounts
        ]
        files |= {"cgroup": cgroup, "mountinfo": "\n".join(["1 0 0:1 / / rw - tmpfs  rw", *lines])}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(settings, "memory_limit", lambda: cgroups.memory_limit(tmp_path))
        monkeypatch.setattr(settings, "core_limit", lambda: cgroups.core_limit(tmp_path))
        loaded = settings.load_settings(flags, None, {})
        assert loaded.limits.session_memory_bytes == loaded.limits.memory_bytes // 2
        return loaded.limits.memory_bytes // MIB, loaded.workers

    return defaults


V2 = [("/", "fs", "cgroup2", "nsdelegate")]


def test_the_default_memory_leaves_room_for_the_live_page(host):
    files = {"fs/memory.max": str(1024 * MIB)}
    assert host("0::/", V2, files)[0] == 768
    assert host("0::/", V2, files, web="127.0.0.1:0")[0] == 512


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (1024, 4)),
        ({"fs/a/b/memory.max": "max", "fs/a/b/cpu.max": "max 100000"}, (1024, 4)),
        ({"fs/a/b/memory.max": str(768 * MIB), "fs/a/b/cpu.max": "150000 100000"}, (512, 2)),
        ({"fs/a/memory.max": str(512 * MIB), "fs/a/b/memory.max": str(4096 * MIB)}, (256, 4)),
        ({"fs/a/b/memory.high": str(400 * MIB), "fs/cpu.max": "20000 100000"}, (144, 1)),
        ({"fs/memory.max": str(200 * MIB)}, (32, 4)),
        ({"fs/a/other/memory.max": str(512 * MIB)}, (1024, 4)),
    ],
)
def test_the_lowest_limit_above_us_counts(host, files, expected):
    assert host("0::/a/b", V2, files) == expected


@pytest.mark.parametrize(
    ("cores", "quota", "polls"),
    [(2, "max", True), (2, "200000", True), (2, "150000", False), (1, "max", False)],
)
def test_polling_needs_cores_to_spare(host, tmp_path, monkeypatch, cores, quota, polls):
    host("0::/", V2, {"fs/cpu.max": f"{quota} 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    monkeypatch.setattr(
        settings, "has_cores_to_spare", lambda: cgroups.has_cores_to_spare(tmp_path)
    )
    assert settings.load_settings({}, None, {}).poll_microseconds == (1000 if polls else 0)


def test_a_container_that_sees_only_its_own_version_1_cgroups(host):
    mounts = [
        ("/docker/c", "memory", "cgroup", "memory"),
        ("/docker/c", "cpu", "cgroup", "cpu,cpuacct"),
        ("/", "unified", "cgroup2", ""),
    ]
    cgroup = "4:memory:/docker/c\n3:cpuset:/\n2:cpu,cpuacct:/docker/c\n0::/"
    files = {"cpu/cpu.cfs_period_us": "100000"}
    unlimited = {"memory/memory.limit_in_bytes": NO_LIMIT_IN_V1, "cpu/cpu.cfs_quota_us": "-1"}
    assert host(cgroup, mounts, files | unlimited) == (1024, 4)
    limited = {"memory/memory.limit_in_bytes": str(1024 * MIB), "cpu/cpu.cfs_quota_us": "300000"}
    assert host(cgroup, mounts, files | limited) == (768, 3)


def test_settings_that_are_given_stand(host):
    files = {"fs/memory.max": str(512 * MIB), "fs/cpu.max": "100000 100000"}
    assert host("0::/", V2, files, memory_bytes="2GiB", workers="3") == (2048, 3)
