"""The blocks of a halo exchange, in a quarter of the memory. A multigrid solver on many IPUs has millions."""

from functools import cached_property

import numpy as np

from ipusim.ir.layout import Blocks, Layout, offsets_of


class HaloBlocks(Blocks):
    """Blocks that fill their whole target, one after another, from a source with this `layout`.

    They are as `Blocks.plan` would give them. Each use of a field makes its array anew.
    """

    def __init__(self, starts: np.ndarray, lengths: np.ndarray, layout: Layout) -> None:
        self._starts = starts.astype(np.min_scalar_type(layout.size))
        self._lengths = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))
        self.layout = layout

    @property
    def source(self) -> np.ndarray:  # type: ignore[override]
        return self._starts.astype(np.int64)

    @property
    def target(self) -> np.ndarray:  # type: ignore[override]
        return offsets_of(self._lengths)[:-1]

    @property
    def length(self) -> np.ndarray:  # type: ignore[override]
        return self._lengths.astype(np.int64)

    def __len__(self) -> int:
        return len(self._lengths)

    @cached_property
    def plain(self) -> Blocks:
        """The form that checkpoints store."""
        return Blocks(self.source, self.target, self.length)
