"""Which rows make each step's global batch. Nothing here depends on ranks or workers, or grows with the rows.

Each source is an endless stream of its rows, reshuffled on every pass. A mix merges the streams. With plain weights
an epoch is the next `len(ds)` rows of the result. Without any the whole split is one source, so an epoch is one pass.
"""

from collections.abc import Sequence

from tokenmill.loaders.draws import Shuffle
from tokenmill.loaders.mix import Shares
from tokenmill.loaders.order.buckets import BucketOrder
from tokenmill.loaders.order.lanes import LaneOrder
from tokenmill.loaders.order.plain import MixOrder
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.state import Continued


def order_of(
    shards: Shards, shares: Shares, shuffle: Shuffle, sizes: Sequence[int], drop_last: bool, continued: Continued | None
) -> MixOrder | BucketOrder | LaneOrder:
    """The order that a split's layout takes. `sizes` has the rows of a global batch for each bucket."""
    if shards.lanes > 1:
        return LaneOrder(shards, shares, shuffle, continued)
    if shards.split.buckets:
        return BucketOrder(shards, shares, shuffle, sizes, drop_last, continued)
    return MixOrder(shards, shares, shuffle, sizes[0], drop_last, continued)
