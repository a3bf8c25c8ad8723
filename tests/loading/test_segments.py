"""Cutting batches from segments."""

import weakref

import numpy as np
import pytest

from croupier.loading.feeds.segments import Segment, slabs_of
from croupier.order.dealing import BatchRange
from croupier.order.maps import Lookup
from croupier.rows.base import rows_of


class Fours:
    batches = 10

    def batch_range(self, step, count):
        return BatchRange(4 * step, 4, 4, count)


@pytest.mark.parametrize("lengths", [(6, 10, 8, 8, 8), (8, 8, 8, 8, 8), (3, 1, 12, 17, 7)])
def test_only_the_latest_segment_is_kept_alive(lengths):
    """An order's table can lie in its window's memory, so keeping it would add a whole window to the peak."""
    tables, dealt = [], []

    def segment(position, length):
        assert all(table() is None for table in tables[:-1])
        tables.append(weakref.ref(table := np.arange(length)))
        return Segment(rows_of(position + table), Lookup(table), 0, length, position, int)

    for slab in slabs_of(
        map(segment, np.cumsum([0, *lengths[:-1]]).tolist(), lengths, strict=True), Fours(), lambda rows: 2
    ):
        dealt += slab.rows.take(slab.indices).tolist()
        del slab
    assert dealt == list(range(40))
