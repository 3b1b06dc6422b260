"""A priority queue over the numbers 0 to n - 1, whose scores change in place.

It is a binary tree in an array. The leaves are the scores, and each node is the least below it.
"""

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.jit import inner

Tournament = NDArray[np.float64]


def new_tournament(n: int) -> Tournament:
    """A queue in which every score is infinite."""
    return np.full(2 << n.bit_length(), np.inf)


@inner()
def set_score(tree: Tournament, item: int, score: float) -> None:
    """Change one item's score."""
    node = len(tree) // 2 + item
    while node > 0 and tree[node] != score:
        tree[node] = score
        score = min(score, tree[node ^ 1])
        node >>= 1


@inner()
def winner(tree: Tournament) -> int:
    """The first item with the least score, or -1 if every score is infinite."""
    if tree[1] == np.inf:
        return -1
    node, leaves = 1, len(tree) // 2
    while node < leaves:
        node = 2 * node + (tree[2 * node] != tree[node])
    return node - leaves
