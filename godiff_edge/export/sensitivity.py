"""Finding the layers that a lower precision hurts most."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count


def most_sensitive(layers: Sequence[str], distortion: Callable[[Sequence[str]], float]) -> Iterator[str]:
    """The layers, worst first. `distortion` measures the graph in which only the given ones are lowered.

    A trial runs the whole graph, so trying each layer alone would take long. Instead the worst stretch of
    layers is halved until it is a single one: a culprit among n is found in about 2 log2(n) trials.
    """
    order = count()
    stretches = [(0.0, next(order), layers)] if layers else []
    while stretches:
        stretch = heapq.heappop(stretches)[2]
        if len(stretch) == 1:
            yield stretch[0]
            continue
        middle = len(stretch) // 2
        for half in (stretch[:middle], stretch[middle:]):
            heapq.heappush(stretches, (-distortion(half), next(order), half))
