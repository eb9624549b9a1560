"""Whose entries the shared cache evicts."""

from evrun.daemon.fair_cache import FairCache
from tests.support.tenants import lone_tenant


def fill(cache, tenant, prefix, count, nbytes=10):
    keys = [f"{prefix}{at}".encode() for at in range(count)]
    for key in keys:
        cache.add(key, key, nbytes, tenant)
        assert cache.nbytes <= 1000
    return keys


def kept(cache, keys):
    return [key for key in keys if cache.get(key)]


def test_a_stream_of_entries_evicts_only_its_own():
    cache, quiet, busier, streaming = FairCache(1000), *(lone_tenant() for _ in range(3))
    common = fill(cache, quiet, "q", 2) + fill(cache, busier, "b", 40)
    fill(cache, streaming, "large", 5, 500)
    streamed = fill(cache, streaming, "s", 500)
    assert kept(cache, common) == common
    assert kept(cache, streamed) == streamed[-58:]


def test_a_newcomer_gets_its_half_of_a_full_cache():
    cache, first, second = FairCache(1000), lone_tenant(), lone_tenant()
    old = fill(cache, first, "a", 100)
    assert cache.get(old[0])
    new = fill(cache, second, "b", 100)
    assert kept(cache, old) == old[:1] + old[-49:]
    assert kept(cache, new) == new[-50:]


def test_entries_outlive_their_tenant_until_the_room_is_needed():
    cache, staying = FairCache(1000), lone_tenant()
    left = fill(cache, lone_tenant(), "a", 5)
    assert kept(cache, left) == left
    new = fill(cache, staying, "b", 100)
    assert kept(cache, left + new) == new


def test_a_huge_or_repeated_entry_is_not_added():
    cache, tenant = FairCache(1000), lone_tenant()
    assert not kept(cache, fill(cache, tenant, "huge", 1, 501))
    fill(cache, tenant, "a", 1)
    fill(cache, tenant, "a", 1)
    assert cache.nbytes == 10
