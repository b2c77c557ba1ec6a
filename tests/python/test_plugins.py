"""Plugins through the command, and TensorRT's detection nodes against plain loops."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from small_models import port, save_model

DETECTIONS = ["count", "boxes_out", "scores_out", "classes"]


def unknown(name):
    return helper.make_empty_tensor_value_info(name)


@pytest.fixture
def library(kiln):
    return kiln.path.parent.parent / "lib/libsoft_clip.so"


def soft_clip(folder, element_type=TensorProto.FLOAT, **attributes):
    node = helper.make_node("SoftClip", ["x"], ["y"], name="clip", domain="example", **attributes)
    inputs = [port("x", ["rows", 3], element_type)]
    return save_model(folder / "clip.onnx", [node], inputs, [unknown("y")])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_example_plugin_runs(kiln, library, tmp_path, dtype):
    model = soft_clip(tmp_path, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), limit=2.5)
    x = np.linspace(-9, 9, 12, dtype=dtype).reshape(4, 3)
    (y,) = kiln.run(model, {"x": x}, "--plugin", library, "--device", "cpu")
    assert y.dtype == dtype
    np.testing.assert_allclose(y, 2.5 * np.tanh(x / 2.5), rtol=1e-6)
    assert "load a plugin" in kiln.refuse("inspect", model)
    assert "'clip'" in kiln.refuse("inspect", soft_clip(tmp_path, limit=-1.0), "--plugin", library)


def test_an_engine_needs_its_plugin_or_carries_it(kiln, library, tmp_path):
    model, engine = soft_clip(tmp_path, limit=2), tmp_path / "clip.engine"
    inputs = {"x": np.full((1, 3), 2, np.float32)}
    flags = [*kiln.input_flags(inputs), "--device", "cpu"]
    kiln.succeed("build", model, "-o", engine, "--plugin", library)
    assert "'SoftClip' version 1 is not registered" in kiln.refuse("run", engine, *flags)
    kiln.succeed("run", engine, *flags, "--plugin", library)

    kiln.succeed("build", model, "-o", engine, "--plugin", library, "--embed-plugins")
    assert "--allow-host-code" in kiln.refuse("run", engine, *flags)
    (y,) = kiln.run(engine, inputs, "--device", "cpu", "--allow-host-code")
    np.testing.assert_allclose(y, np.full((1, 3), 2 * np.tanh(1)), rtol=1e-6)


def overlap(a, b, margin=0):
    """Intersection over union, for corners in either order."""
    lows = [np.minimum(box[:2], box[2:]) for box in (a, b)]
    highs = [np.maximum(box[:2], box[2:]) + margin for box in (a, b)]
    shared = np.prod(np.maximum(np.minimum(*highs) - np.maximum(*lows), 0))
    return shared / (np.prod(highs[0] - lows[0]) + np.prod(highs[1] - lows[1]) - shared)


def suppress(candidates, threshold, margin=0, across_classes=False):
    """Candidates are (score, class, box)."""
    kept = []
    for score, label, box in sorted(candidates, key=lambda candidate: -candidate[0]):
        rivals = [other for _, own, other in kept if across_classes or own == label]
        if all(overlap(box, other, margin) <= threshold for other in rivals):
            kept.append((score, label, box))
    return kept


def tabulate(images, length, no_class):
    count = np.array([[min(len(found), length)] for found in images])
    blank = (0, no_class, np.zeros(4))
    rows = [(found + [blank] * length)[:length] for found in images]
    return [count] + [np.array([[row[i] for row in image] for image in rows]) for i in (2, 0, 1)]


def box_of(boxes, image, anchor, label):
    box = boxes[image, anchor].reshape(-1, 4)
    return box[label % len(box)].astype(np.float64)


def efficient_nms(boxes, scores, anchors=None, *, box_coding=0, score_activation=0, **given):
    if score_activation:
        scores = 1 / (1 + np.exp(-scores.astype(np.float64)))
    images = []
    for image, table in enumerate(scores):
        candidates = []
        for (anchor, label), score in np.ndenumerate(table):
            if score < given["score_threshold"] or label == given.get("background_class"):
                continue
            box = box_of(boxes, image, anchor, label)
            if anchors is not None:
                prior = anchors[image % len(anchors), anchor]
                if box_coding:
                    box = np.r_[box[:2] * prior[2:] + prior[:2], np.exp(box[2:]) * prior[2:]]
                else:
                    box = sum(np.sort(b.reshape(2, 2), axis=0).ravel() for b in (box, prior))
            if box_coding:
                box = np.r_[box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]
            candidates.append((score, label, box))
        images.append(suppress(candidates, given["iou_threshold"], 0, given.get("class_agnostic")))
    return tabulate(images, given["max_output_boxes"], 0)


def batched_nms(boxes, scores, **given):
    images = []
    for image, table in enumerate(scores):
        candidates = [
            (table[anchor, label], label, box_of(boxes, image, anchor, label))
            for label in range(given["numClasses"])
            for anchor in np.argsort(-table[:, label])[: given["topK"]]
            if label != given["backgroundLabelId"]
            and table[anchor, label] > given["scoreThreshold"]
        ]
        images.append(suppress(candidates, given["iouThreshold"], 1 - given["isNormalized"]))
    count, found, best, labels = tabulate(images, given["keepTopK"], -1)
    return count, np.clip(found, 0, 1) if given["clipBoxes"] else found, best, labels


def detect(kiln, folder, device, op_type, inputs, attributes, domain="TRT"):
    node = helper.make_node(op_type, list(inputs), DETECTIONS, domain=domain, **attributes)
    ports = [port(name, [f"{name}_batch", "n", *x.shape[2:]]) for name, x in inputs.items()]
    model = save_model(folder / "nms.onnx", [node], ports, [unknown(name) for name in DETECTIONS])
    return kiln.run(model, inputs, "--device", device)


def predictions(box_shape, scale=1):
    """Boxes and scores of three images, of which the last has no detection."""
    random = np.random.default_rng(7)
    boxes = random.uniform(-0.1, 1.1, (3, 30, *box_shape)) * scale
    scores = random.uniform(0, 1, (3, 30, 3))
    scores[2] -= 5
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def assert_same(found, expected):
    assert expected[0].max() > 2 and expected[0].min() == 0
    for actual, wanted in zip(found, expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("box_shape", "anchor_batch", "attributes"),
    [
        ([4], 0, {}),
        ([4], 0, {"class_agnostic": 1, "box_coding": 1, "max_output_boxes": 5}),
        ([3, 4], 0, {"background_class": 1, "score_activation": 1, "score_threshold": 0.6}),
        ([4], 1, {"box_coding": 1}),
        ([1, 4], 3, {}),
    ],
)
def test_efficient_nms(kiln, tmp_path, device, box_shape, anchor_batch, attributes):
    inputs = predictions(box_shape)
    if anchor_batch:
        anchors = np.random.default_rng(8).uniform(0.1, 1, (anchor_batch, 30, 4))
        inputs["anchors"] = anchors.astype(np.float32)
    given = {"score_threshold": 0.3, "iou_threshold": 0.2, "max_output_boxes": 100, **attributes}
    found = detect(kiln, tmp_path, device, "EfficientNMS_TRT", inputs, given)
    assert [x.dtype for x in found] == [np.int32, np.float32, np.float32, np.int32]
    assert_same(found, efficient_nms(**inputs, **given))


@pytest.mark.parametrize(
    ("op_type", "sets", "attributes"),
    [
        ("BatchedNMSDynamic_TRT", 1, {}),
        ("BatchedNMSDynamic_TRT", 3, {"backgroundLabelId": 0, "topK": 6, "keepTopK": 4}),
        ("BatchedNMS_TRT", 1, {"isNormalized": 0, "clipBoxes": 0}),
    ],
)
def test_batched_nms(kiln, tmp_path, device, op_type, sets, attributes):
    given = {"shareLocation": int(sets == 1), "backgroundLabelId": -1, "numClasses": 3}
    given |= {"topK": 200, "keepTopK": 100, "scoreThreshold": 0.3, "iouThreshold": 0.2}
    given |= {"isNormalized": 1, "clipBoxes": 1, **attributes}
    inputs = predictions([sets, 4], 1 if given["isNormalized"] else 8)
    count, *rest = batched_nms(**inputs, **given)
    found = detect(kiln, tmp_path, device, op_type, inputs, given, domain="")
    assert [x.dtype for x in found] == [np.int32, np.float32, np.float32, np.float32]
    assert_same(found, [count.ravel() if op_type == "BatchedNMS_TRT" else count, *rest])
