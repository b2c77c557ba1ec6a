"""A miniature in the manner of YOLO, without NMS: two scales, and boxes decoded on their grids."""

import torch
from torch import nn

from bench.architectures import Model

WIDTH, BINS, CLASSES, HEADS = 8, 4, 3, 2


def convolution(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.SiLU()
    )


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.down = convolution(3, WIDTH, 2), convolution(WIDTH, WIDTH, 2)
        self.branch = convolution(WIDTH // 2, WIDTH // 2)
        self.project = nn.Conv2d(WIDTH, 3 * WIDTH, 1)
        self.heads = nn.ModuleList(nn.Conv2d(n * WIDTH, 4 * BINS + CLASSES, 1) for n in (2, 1))

    def attend(self, x):
        batch, _, height, width = x.shape
        q, k, v = self.project(x).view(batch, HEADS, -1, height * width).chunk(3, 2)
        weights = (q.transpose(2, 3) @ k).softmax(-1)
        return (v @ weights.transpose(2, 3)).reshape(batch, WIDTH, height, width)

    def forward(self, *inputs):
        [image] = inputs
        kept, changed = self.stem(image).chunk(2, 1)
        fine = torch.cat([kept, changed + self.branch(changed)], 1)
        coarse = self.attend(nn.functional.max_pool2d(self.down(fine), 5, 1, 2))
        fine = torch.cat([fine, nn.functional.interpolate(coarse, size=fine.shape[2:])], 1)

        cells, centres = [], []
        for head, features in zip(self.heads, (fine, coarse), strict=True):
            cells.append(head(features).view(image.shape[0], 4 * BINS + CLASSES, -1))
            grid = torch.meshgrid(*(torch.arange(n) for n in features.shape[2:]), indexing="ij")
            centres.append(torch.stack(grid).view(2, -1) + 0.5)
        sides, scores = torch.cat(cells, 2).split([4 * BINS, CLASSES], 1)
        bins = sides.view(image.shape[0], 4, BINS, -1).transpose(1, 2).softmax(1)
        near, far = (bins * torch.arange(BINS).view(1, BINS, 1, 1)).sum(1).chunk(2, 1)
        centre = torch.cat(centres, 1)
        return torch.cat([centre - near, centre + far, scores.sigmoid()], 1)


def create():
    torch.manual_seed(0)
    return Model(
        module=Detector().eval(),
        inputs=lambda batch: {"image": torch.rand(batch, 3, 16, 24)},
        outputs=["detections"],
        dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
    )
