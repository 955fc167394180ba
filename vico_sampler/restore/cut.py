"""The cheapest region of a grid, as a minimum cut (Boykov and Jolly 2001)."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow
from torch import Tensor


def cheapest_region(area: Tensor, border: Tensor) -> Tensor:
    """Each cell costs `area` if it is inside, which may be negative, and `border` if the outline passes it."""
    count, own, across = area.numel(), area.flatten().numpy(), border.flatten().numpy()
    cells, inside, outside = np.arange(count).reshape(area.shape[-2:]), count, count + 1
    one, other = np.r_[cells[:, 1:].ravel(), cells[1:].ravel()], np.r_[cells[:, :-1].ravel(), cells[:-1].ravel()]
    starts = np.r_[one, other, np.where(own < 0, inside, cells.ravel())]
    ends = np.r_[other, one, np.where(own < 0, cells.ravel(), outside)]
    costs = np.r_[np.tile((across[one] + across[other]) / 2, 2), abs(own)]
    graph = csr_array((np.ceil(32 * costs).astype(np.int32), (starts, ends)), (count + 2, count + 2))
    reached = breadth_first_order(graph - maximum_flow(graph, inside, outside).flow > 0, inside)[0]
    return torch.from_numpy(np.isin(cells, reached)).view_as(area).to(area)
