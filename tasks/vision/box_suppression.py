import torch
import torch.nn as nn

batch, num_boxes, num_classes = 32, 2000, 80


class Model(nn.Module):
    """Greedy non-maximum suppression in each image, class by class.

    `boxes` is int32 (batch, boxes, 4), as (left, top, right, bottom) in [0, 4096) with positive sides. `scores` are any
    floats, in no order, and `classes` is int32. Boxes are visited by falling score, the earlier one first on a tie. One
    is kept unless its intersection over union with a kept box of its class is above one half. Returns whether each box
    is kept, in the order given.
    """

    def forward(self, boxes, scores, classes):
        order = scores.argsort(dim=1, descending=True, stable=True)
        left, top, right, bottom = boxes.gather(1, order[:, :, None].expand(-1, -1, 4)).unbind(2)
        classes, area = classes.gather(1, order), (right - left) * (bottom - top)
        overlap = shared_length(left, right) * shared_length(top, bottom)
        # overlap / (a + b - overlap) > 1 / 2, in whole numbers
        too_close = 3 * overlap > area[:, :, None] + area[:, None]
        suppresses = (too_close & (classes[:, :, None] == classes[:, None])).triu(1)
        kept = torch.ones_like(scores, dtype=torch.bool)
        for box in range(scores.shape[1]):
            kept.masked_fill_(suppresses[:, box] & kept[:, box, None], False)
        return torch.zeros_like(kept).scatter(1, order, kept)


def shared_length(low, high):
    return (torch.minimum(high[:, :, None], high[:, None]) - torch.maximum(low[:, :, None], low[:, None])).clamp(min=0)


def get_inputs():
    num_objects = num_boxes // 20 + 1
    owner = (torch.rand(batch, num_boxes).square() * num_objects).long().clamp(max=num_objects - 1)
    centre, size = torch.rand(2, batch, num_objects, 2).gather(2, owner[None, :, :, None].expand(2, -1, -1, 2))
    size = 12 + 400 * size.square()
    centre = 600 + 1300 * centre + 0.4 * size * (torch.rand(batch, num_boxes, 2) - 0.5)
    half_size = size * (0.35 + 0.3 * torch.rand(batch, num_boxes, 2))
    boxes = torch.cat([centre - half_size, centre + half_size], dim=2).int()
    usual = (torch.rand(batch, num_objects).square() * num_classes).long().gather(1, owner)
    classes = (usual + (torch.rand(batch, num_boxes) < 0.2)) % num_classes
    return [boxes, torch.rand(batch, num_boxes), classes.int()]


def get_init_inputs():
    return []
