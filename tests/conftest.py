import pytest
from hypothesis import settings

from fastgmm.data import table

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few thousand rows make several blocks."""
    monkeypatch.setattr(table, "_BLOCK_BYTES", 4 << 10)
