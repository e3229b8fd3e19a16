"""Exact intersection over union of oriented boxes, batched.

The shared volume is a third of the sum, over its faces, of area times signed distance from a point. Each face's area
is in turn half the sum, over its edges, of length times distance; and each edge is a line cut short by half-spaces.
Nothing has to be sorted or triangulated, so every pair costs the same few array operations.
"""

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import norm, rotate, rotvec_to_matrix

CHUNK = 4096
# Coplanar faces would be counted twice or never. A nudge in a generic direction, far below any tolerance, parts them.
_NUDGE_TURN = rotvec_to_matrix(torch.tensor([0.62e-9, -0.83e-9, 0.47e-9], dtype=torch.float64))
_NUDGE_SHIFT = torch.tensor([2.3e-9, 3.1e-9, -2.7e-9], dtype=torch.float64)


def _volume(axes: Tensor, shift: Tensor, half_a: Tensor, half_b: Tensor) -> Tensor:
    """The volume shared by box a, at the origin of its own frame, and box b with `axes` (as rows) and center `shift`.

    The batch is the last dimension of every array.
    """
    count = shift.shape[-1]
    normal = torch.cat([torch.eye(3).to(axes)[..., None].expand(3, 3, count), axes])  # of six slabs
    middle = torch.cat([torch.zeros_like(shift), (axes * shift).sum(1)])
    half = torch.cat([half_a, half_b])
    sides = torch.tensor([-1.0, 1.0]).to(axes)[:, None]
    level = middle[:, None] + sides * half[:, None]  # [slab, side]: normal · x on that face
    volume = torch.zeros_like(shift[0])
    for i, j in torch.combinations(torch.arange(6)).tolist():
        along = torch.linalg.cross(normal[i], normal[j], dim=0)
        sine = along.square().sum(0).sqrt().clamp_min(1e-300)
        along = along / sine
        # In face i, `out_i` points toward slab j's upper side; likewise `out_j` in face j.
        out_i, out_j = torch.linalg.cross(along, normal[i], dim=0), torch.linalg.cross(normal[j], along, dim=0)
        cosine = (normal[i] * normal[j]).sum(0)
        level_i, level_j = level[i, :, None], level[j, None]
        edge_i = (level_j - cosine * level_i) / sine  # [side i, side j]: from the face's foot to the edge
        edge_j = level_i * (out_j * normal[i]).sum(0) + edge_i * (out_j * out_i).sum(0)
        others = [k for k in range(6) if k not in (i, j)]
        cutting = normal[others]
        rate, with_i, with_out = ((cutting * v).sum(1)[:, None, None] for v in (along, normal[i], out_i))
        rate = rate.where(rate.abs() > 1e-200, 1e-200)
        center = (middle[others, None, None] - with_i * level_i).addcmul(with_out, edge_i, value=-1).div_(rate)
        width = half[others, None, None] / rate.abs()
        length = ((center + width).amin(0) - (center - width).amax(0)).nan_to_num(0).clamp_min(0)
        term = sides[:, None] * sides * length * (level_i * edge_i + level_j * edge_j)
        volume += term.where(length > 0, 0).sum((0, 1)) / 6
    return volume


def box_iou(a: Boxes, b: Boxes) -> Tensor:
    """The IoU [...] of pairs of boxes, in float64. It is NaN where either box is."""
    shape = a.center.shape[:-1]
    a, b = (x.to(torch.float64).map(lambda part: part.reshape(-1, *part.shape[len(shape) :])) for x in (a, b))
    size = norm(a.dims) + norm(b.dims)
    shift = rotate(a.R.mT, b.center - a.center) / size
    half_a, half_b = a.dims / (2 * size), b.dims / (2 * size)
    axes = (a.R.mT @ b.R).mT
    axes = 1.5 * axes - 0.5 * axes @ axes.mT @ axes  # one Newton step removes float32's departure from a rotation
    axes = axes @ _NUDGE_TURN.to(axes)
    shift = shift + _NUDGE_SHIFT.to(shift) * torch.minimum(half_a, half_b).amin(-1, keepdim=True)
    shared = torch.zeros_like(size[:, 0])
    # Most pairs that do not touch are parted by the plane of some face, and need no more work.
    within_a = shift.abs() < half_a + rotate(axes.abs().mT, half_b)
    within_b = rotate(axes, shift).abs() < half_b + rotate(axes.abs(), half_a)
    for near in (within_a & within_b).all(-1).nonzero()[:, 0].split(CHUNK):
        shared[near] = _volume(*(x[near].movedim(0, -1).contiguous() for x in (axes, shift, half_a, half_b)))
    volume_a, volume_b = 8 * half_a.prod(-1), 8 * half_b.prod(-1)
    shared = torch.minimum(shared.clamp_min(0), torch.minimum(volume_a, volume_b))
    poison = 0 * (shift.sum(-1) + axes.sum((-2, -1)))
    return (shared / (volume_a + volume_b - shared) + poison).reshape(shape)
