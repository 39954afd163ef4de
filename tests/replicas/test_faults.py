import pytest

from tests.replicas.harness import FAULTS, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

FENCE = "RETURN EXISTS (SELECT FROM replicas WHERE id = me);"


async def test_no_fault_loses_repeats_or_changes_anything(postgres, tmp_path):
    counts = await run(postgres, tmp_path, FAULTS * 4, seed=1)
    assert counts["model calls made again after a takeover"] > 0


async def test_without_fencing_the_harness_fails(postgres, tmp_path):
    async def remove_fencing():
        [(source,)] = await postgres.run(
            "SELECT pg_get_functiondef('turnwire.store_batch'::regproc)"
        )
        assert FENCE in source
        await postgres.run(source.replace(FENCE, "NULL;"))

    with pytest.raises(AssertionError, match=r"Durable|Ordered|Closed|Replayable|^$|assert \["):
        await run(postgres, tmp_path, ["freeze"] * 12, seed=1, before_faults=remove_fencing)
