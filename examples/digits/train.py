"""Trains model.onnx, which reads a handwritten digit, and saves one that it has not seen.

    python examples/digits/train.py    # needs torch, onnxscript and scikit-learn

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (1998), from the UCI Machine Learning Repository, under CC BY 4.0: 1,797 labelled images
of 8 by 8 pixels, with values from 0 to 16.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

FOLDER = Path(__file__).parent
TRAINING_IMAGES = 1500


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def scores(self, image: Tensor) -> Tensor:
        return self.layers(image / 16)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.scores(image)
        return scores.argmax(dim=1), scores.softmax(dim=1)


def train(images: Tensor, labels: Tensor) -> Reader:
    reader = Reader()
    optimizer = torch.optim.AdamW(reader.parameters(), lr=2e-3)
    for _ in range(15):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(reader.scores(images[batch]), labels[batch]).backward()
            optimizer.step()
    reader.eval()
    return reader


def export(reader: Reader, images: Tensor) -> None:
    model = torch.onnx.export(
        reader,
        (images,),
        input_names=["image"],
        output_names=["digit", "probabilities"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    ).model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of this computer.
    onnx.save(model, FOLDER / "model.onnx")


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    reader = train(images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])

    images, labels = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]
    right = int((reader(images)[0] == labels).sum())
    print(f"{right} of {len(labels)} held-out images are read correctly")
    export(reader, images)
    np.save(FOLDER / "seven.npy", images[labels == 7][:1].numpy())


if __name__ == "__main__":
    main()
