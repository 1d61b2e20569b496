import pytest

from heddle.model.caches import verifying_hits


@pytest.fixture(autouse=True)
def every_cache_hit_is_verified():
    with verifying_hits():
        yield
