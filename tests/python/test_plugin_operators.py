"""The operators of Model Optimizer, of TensorRT's plugins and of MMDeploy, against the standard
nodes that they stand for, or against their published formulas."""

import ml_dtypes
import numpy as np
import pytest
from graph_cases import Cases, at, formula, ints, reference, scalars, standard

CASES = Cases()
case = CASES.add


def uniform(low, high, *shape):
    return np.random.default_rng(2).uniform(low, high, shape)


def rounded(x, dtype, limit):
    return np.clip(x, -limit, limit).astype(dtype).astype(np.float32)


def nvfp4(x, unit):
    blocks = x.reshape(len(x), -1, 16)
    peaks = abs(blocks).max(2, keepdims=True)
    steps = rounded(peaks / 6 / unit, ml_dtypes.float8_e4m3fn, 448) * unit
    return (rounded(blocks / steps, ml_dtypes.float4_e2m1fn, 6) * steps).reshape(x.shape)


def mxfp8(x):
    blocks = x.reshape(len(x), -1, 32)
    steps = 2 ** np.ceil(np.log2(abs(blocks).max(2, keepdims=True) / 448))
    return (rounded(blocks / steps, ml_dtypes.float8_e4m3fn, 448) * steps).reshape(x.shape)


def bilinear(image, y, x):
    """Of [C, H, W], which is zero outside."""
    down = np.maximum(1 - abs(np.arange(image.shape[1]) - y), 0)
    return down @ image @ np.maximum(1 - abs(np.arange(image.shape[2]) - x), 0)


def deformable_attention(values, sizes, starts, places, shares):
    y = np.zeros((*places.shape[:3], values.shape[3]))
    for b, q, head, level, point in np.ndindex(shares.shape):
        height, width = sizes[level]
        image = values[b, starts[level] :, head][: height * width].T.reshape(-1, height, width)
        across, down = places[b, q, head, level, point] * [width, height] - 0.5
        y[b, q, head] += shares[b, q, head, level, point] * bilinear(image, down, across)
    return y


def aligned(image, box, bins, points):
    """RoiAlign of one box of x1 y1 x2 y2, with the points outside moved to the edge."""
    shares = (np.arange(bins * points) + 0.5) / (bins * points)
    xs, ys = (
        np.clip(box[i] + shares * (box[i + 2] - box[i]), 0, image.shape[2 - i] - 1) for i in (0, 1)
    )
    samples = np.array([[bilinear(image, y, x) for x in xs] for y in ys])
    return samples.reshape(bins, points, bins, points, -1).mean((1, 3)).transpose(2, 0, 1)


def pyramid(first_side, shift, points):
    """Boxes of x1 y1 x2 y2 go to the map of stride 4 up to a side of `first_side`, and so on."""

    def pool(image, box, maps):
        side = np.sqrt(np.prod(box[2:] - box[:2]))
        level = int(np.clip(np.ceil(np.log2(side / first_side)), 0, len(maps) - 1))
        return aligned(maps[level][image], box / 2 ** (level + 2) - shift, 2, points)

    return lambda boxes, *maps: np.array(
        [[pool(image, box, maps) for box in own] for image, own in enumerate(boxes)]
    )


def disentangled(content, to_position, from_position):
    offset = np.arange(20)[:, None] - np.arange(20)
    far = np.ceil(np.log(np.maximum(abs(offset), 1) / 4) / np.log(15 / 4) * 3 - 1e-6) + 4
    bucket = np.clip(np.where(abs(offset) <= 4, offset, far * np.sign(offset)) + 8, 0, 15).astype(
        int
    )
    rows = np.arange(20)
    return (content + to_position[:, rows[:, None], bucket] + from_position[:, rows, bucket]) / 4


def pillars(features, coordinates, counts):
    dense = np.zeros((2, 3, 4, 5))
    for image, count in enumerate(counts):
        _, _, rows, columns = coordinates[image, :count].T
        dense[image, :, rows, columns] = features[image, :count]
    return dense


def survivors(boxes, scores, margin):
    """(score, class, box) of one image, best first. `margin` is added to the sides of areas."""
    kept = []
    areas = np.prod(boxes[:, 2:] - boxes[:, :2] + margin, 1)
    for place, label in zip(
        *np.unravel_index(np.argsort(-scores, None), scores.shape), strict=True
    ):
        rivals = [other for _, own, other in kept if own == label]
        low = np.maximum(boxes[rivals, :2], boxes[place, :2])
        shared = np.prod(np.maximum(np.minimum(boxes[rivals, 2:], boxes[place, 2:]) - low, 0), 1)
        if scores[place, label] > 0.3 and all(
            shared <= 0.2 * (areas[rivals] + areas[place] - shared)
        ):
            kept.append((scores[place, label], label, place))
    return kept


def detections(boxes, scores, margin):
    """The ten best of each image as scores, classes and boxes, with a class of -1 past the last."""
    kept = [
        survivors(b[:, 0], s, margin) + [(0, -1, -1)] * 10
        for b, s in zip(boxes, scores, strict=True)
    ]
    best, labels, places = np.moveaxis([rows[:10] for rows in kept], 2, 0)
    return best, labels.astype(np.int32), places.astype(np.int32)


def mmdeploy_detections(boxes, scores):
    best, labels, places = detections(boxes, scores, 0)
    chosen = np.take_along_axis(boxes[:, :, 0], places[..., None], 1) * (places >= 0)[..., None]
    return np.concatenate([chosen, best[..., None]], 2), labels, places


def onnx_detections(boxes, scores):
    _, labels, places = detections(boxes, scores, 0)
    rows = [(b, labels[b, i], places[b, i]) for b, i in np.argwhere(labels >= 0)]
    return np.array((rows + rows[-1:] * 20)[:20], np.int32)


# fmt: off
ROWS = at(n=[3, 1])

# Model Optimizer.
case("fp8_convolution", "float[n, 16, 4, 4] x, float[8, 16, 1, 1] w", "y",
     scalars(s=0.01) + """ a = trt.TRT_FP8QuantizeLinear(x, s) b = trt.TRT_FP8DequantizeLinear(a, s)
     c = trt.TRT_FP8QuantizeLinear(w, s) d = trt.TRT_FP8DequantizeLinear(c, s) y = Conv(b, d)""",
     weights=["w"], sizes=ROWS, oracle=standard(scalars(s=0.01) + """ a =
     QuantizeLinear<output_dtype = 17>(x, s) b = DequantizeLinear(a, s)
     c = QuantizeLinear<output_dtype = 17>(w, s) d = DequantizeLinear(c, s)
     y = Conv(b, d)""", engine=reference))
case("int4_blocks", "float[3, 32] w, float[3, 2] s", "y, z",
     """ codes = trt.TRT_INT4QuantizeLinear<axis = 1, block_size = 16>(w, s)
     y = trt.TRT_INT4DequantizeLinear<axis = 1, block_size = 16>(codes, s)
     z = trt.DequantizeLinear<axis = 1, block_size = 16>(w, s)""", s=uniform(0.1, 0.4, 3, 2),
     oracle=formula(lambda w, s: (np.clip(np.rint(w / s.repeat(16, 1)), -8, 7) * s.repeat(16,
     1),) * 2))
case("int4_rows_before_the_last_step", "float[20, 16] w, float[20, 1] s", "y",
     "y = trt.DequantizeLinear<axis = 0, block_size = 16>(w, s)", s=uniform(0.1, 0.4, 20, 1),
     oracle=formula(lambda w, s: np.clip(np.rint(w / s), -8, 7) * s))
case("nvfp4", "float[n, 48] x, float unit", "y, z",
     """codes, scale_codes = trt.TRT_FP4DynamicQuantize<axis = -1, block_size = 16,
     scale_type = 17>(x, unit) scales = DequantizeLinear(scale_codes, unit)
     y = DequantizeLinear<axis = -1, block_size = 16>(codes, scales)
     z = trt.TRT_FP4QDQ<block_size = 16>(x)""", unit=0.002, sizes=ROWS,
     oracle=formula(lambda x, unit: (nvfp4(x, unit), nvfp4(x, abs(x).max() / 2688))))
case("mxfp8", "float[n, 64] x", "y", """codes, scales = trt.TRT_MXFP8DynamicQuantize<axis = -1,
     block_size = 32, output_dtype = 17>(x) y = trt.TRT_MXFP8DequantizeLinear<axis = -1,
     block_size = 32, output_dtype = 1>(codes, scales)""", sizes=ROWS, oracle=formula(mxfp8))

# Attention.
QKV = "float[2, 2, 3, 4] q, float[2, 2, 5, 4] k, float[2, 2, 5, 4] v"
case("trt_attention", QKV + ", int64[2] starts", "y, cache",
     """y = trt.TRT_Attention<causal_kind = "upper_left">(q, k, v) cache = trt.TRT_KVCacheUpdate(k,
     q, starts)""", starts=[2, 0], oracle=standard("""y = Attention<is_causal = 1, scale = 1.0>(q,
     k, v) cache = TensorScatter(k, q, starts)""", opset=24, engine=reference))
case("quantized_attention", QKV, "y", scalars(step=0.01) + """y =
     trt.TRT_QuantizedAttention<normalization_quantize_to_type = 3>(q, k, v, "", step)""",
     oracle=standard(scalars(step=0.01, h=0.5) + """t = Transpose<perm = [0, 1, 3, 2]>(k)
     p = MatMul(q, t) s = Mul(p, h) w = Softmax(s) c = QuantizeLinear<output_dtype = 3>(w, step)
     d = DequantizeLinear(c, step) y = MatMul(d, v)"""))
case("trt_experts", """float[1, n, 4] x, int32[1, n, 2] e, float[1, n, 2] s, float[4, 4, 3] a,
     float[4, 4, 3] b, float[4, 3, 4] c""", "y", "y = trt.TRT_MoE(x, e, s, a, b, c)",
     sizes=at(n=[9, 1]), oracle=formula(lambda x, e, s, a, b,
     c: np.einsum("btk,btd,btkdi,bte,btkei,btkio->bto", s, x, a[e], x, b[e], c[e])))
case("dot_product_attention", "float[2, 3, 4] q, float[2, 5, 4] k, float[2, 5, 4] v, float[3, 5] m",
     "y, w", "y, w = mmdeploy.ScaledDotProductAttentionTRT(q, k, v, m)",
     oracle=standard(scalars(h=0.5) + """t = Transpose<perm = [0, 2, 1]>(k) p = MatMul(q, t)
     s = Mul(p, h) b = Add(s, m) w = Softmax(b) y = MatMul(w, v)"""))
case("deformable_attention", """float[2, 18, 3, 2] v, int64[2, 2] sizes_, int64[2] starts,
     float[2, 4, 3, 2, 2, 2] places, float[2, 4, 3, 2, 2] shares""", "y",
     """y = mmdeploy.MMCVMultiScaleDeformableAttention<im2col_step = 64>(v, sizes_, starts, places,
     shares)""", sizes_=[[3, 4], [2, 3]], starts=[0, 12],
     places=uniform(-0.3, 1.3, 2, 4, 3, 2, 2, 2), oracle=formula(deformable_attention))
case("disentangled_attention", "float[2, 20, 20] a, float[2, 20, 16] b, float[2, 20, 16] c", "y",
     "y = DisentangledAttention_TRT<span = 8, factor = 0.25>(a, b, c)",
     oracle=formula(disentangled))

# Layers.
NORM = "s = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>() "
case("norms", "float[n, 4, 5] x, float[4] b", "y, z, g",
     NORM + """y = InstanceNormalization_TRT<relu = 1, alpha = 0.1, scales = [1.0, 2.0, 3.0, 4.0],
     bias = [1.0, 2.0, 3.0, 4.0]>(x) z = mmdeploy.TRTInstanceNormalization<epsilon = 0.1>(x, s, b)
     g = trt.GroupNormalizationPlugin<num_groups = 2, eps = 0.1>(x, s, b)""", sizes=ROWS,
     oracle=standard(NORM + """t = InstanceNormalization(x, s, s) y = LeakyRelu<alpha = 0.1>(t)
     z = InstanceNormalization<epsilon = 0.1>(x, s, b) g = GroupNormalization<num_groups = 2,
     epsilon = 0.1>(x, s, b)"""))
WINDOW = "<strides = [2, 1], pads = [1, 0, 1, 0], group = 2>"
case("deformable_convolutions",
     "float[2, 4, 5, 4] x, float[2, 12, 3, 3] o, float[2, 6, 3, 3] m, float[6, 2, 3, 2] w", "y, z",
     """y = mmdeploy.MMCVModulatedDeformConv2d<stride = [2, 1], padding = [1, 0], groups = 2,
     deform_groups = 1>(x, o, m, w) z = mmdeploy.MMCVDeformConv2d<stride = [2, 1],
     padding = [1, 1, 0, 0], groups = 2>(x, o, w)""",
     oracle=standard(f'y = DeformConv{WINDOW}(x, w, o, "", m) z = DeformConv{WINDOW}(x, w, o)',
     opset=22))
case("samplers", "float[2, 3, 4, 5] x, float[2, 2, 3, 2] grid, int64[2, 3, 2] best", "y, z, g",
     """y = mmdeploy.grid_sampler<interpolation_mode = 1, padding_mode = 2, align_corners = 1>(x,
     grid) z = mmdeploy.TRTBicubicInterpolate<scale_factor = [2.0, 3.0], align_corners = 0>(x)
     g = mmdeploy.GatherTopk(x, best)""",
     oracle=standard(ints(last=[-1]) + """y = GridSample<mode = "nearest", padding_mode =
     "reflection", align_corners = 1>(x, grid) s = Constant<value_floats = [1.0, 1.0, 2.0, 3.0]>()
     z = Resize<mode = "cubic">(x, "", s) i = Unsqueeze(best, last) g = GatherND<batch_dims = 2>(x,
     i)"""))
case("scatters", "float[4, 3] x, int64[4, 1] i, float[4, 1] u, float[4, 3] rows", "y, z",
     'y = trt.ScatterElements<reduction = "add">(x, i, u) z = trt.ScatterND(x, i, rows)',
     i=[[2], [0], [3], [1]],
     oracle=standard('y = ScatterElements<reduction = "add">(x, i, u) z = ScatterND(x, i, rows)'))
case("grid_priors", "float[2, 4] anchors, float[n] h, float[2] w", "y",
     "y = mmdeploy.GridPriorsTRT<stride_h = 8, stride_w = 4>(anchors, h, w)", sizes=ROWS,
     oracle=formula(lambda anchors, h, w: np.float32([a + [4 * x,
     8 * y] * 2 for y in range(len(h)) for x in range(2) for a in anchors])))
case("pillars", "float[2, 3, 3] features, int32[2, 3, 4] places, int32[2] counts", "y",
     "y = PillarScatterPlugin<dense_shape = [4, 5]>(features, places, counts)", counts=[3, 1],
     places=[[[0, 0, 1, 4], [0, 0, 3, 0], [0, 0, 2, 2]]] * 2, oracle=formula(pillars))

# Regions.
BINS = "output_height = 2, output_width = 3, sampling_ratio = 0, spatial_scale = 0.5"
case("roi_align", "float[2, 3, 8, 9] x, float[3, 4] boxes, int64[3] images, float[3, 5] rows",
     "y, z", f"""y = trt.ROIAlign_TRT<{BINS}, mode = 0, coordinate_transformation_mode = 0>(x,
     boxes, images) z = mmdeploy.MMCVRoiAlign<{BINS}, mode = "avg", aligned = 1>(x, rows)""",
     images=[1, 0, 1], boxes=[[1, 2, 15, 9], [0, 0, 3, 3], [4, 4, 20, 18]],
     rows=[[1, 1, 2, 15, 9], [0, 0, 0, 3, 3], [1, 4, 4, 20, 18]],
     oracle=standard(f"""y = RoiAlign<{BINS}, mode = "max", coordinate_transformation_mode =
     "output_half_pixel">(x, boxes, images) z = RoiAlign<{BINS}>(x, boxes, images)"""))
MAPS = "float[2, 3, 4] boxes, " + ", ".join(
     f"float[2, 2, {128 >> i}, {160 >> i}] m{i}" for i in range(4))
BOXES = np.array([[[10, 20, 60, 90], [5, 9, 200, 150], [30, 40, 400, 300]],
                  [[8, 4, 630, 500], [300, 200, 330, 260], [100, 100, 260, 270]]])
case("pyramid", MAPS, "y", """y = PyramidROIAlign_TRT<pooled_size = 2, image_size = [512, 640],
     sampling_ratio = 2>(boxes, m0, m1, m2, m3)""", boxes=BOXES,
     oracle=formula(pyramid(112, 0.5, 2)))
case("multilevel_crop", MAPS, "y", ints(order=[1, 0, 3, 2]) + """turned = Gather<axis = 2>(boxes,
     order) y = MultilevelCropAndResize_TRT<pooled_size = 2, image_size = [3, 512, 640]>(turned, m0,
     m1, m2, m3)""", boxes=BOXES, oracle=formula(pyramid(112, 0, 1)))
case("mmcv_pyramid", MAPS, "y", ints(flat=[6, 4], shape=[2, 3, 2, 2, 2]) + """all = Reshape(boxes,
     flat) images = Constant<value = float[6, 1] {0, 0, 0, 1, 1, 1}>()
     rows = Concat<axis = 1>(images, all) t = mmdeploy.MMCVMultiLevelRoiAlign<output_height = 2,
     output_width = 2, pool_mode = 1, aligned = 1, sampling_ratio = 2, finest_scale = 40,
     featmap_strides = [4.0, 8.0, 16.0, 32.0]>(rows, m0, m1, m2, m3) y = Reshape(t, shape)""",
     boxes=BOXES, oracle=formula(pyramid(80, 0.5, 2)))

# Suppression.
FOUND = "float[2, 9, 1, 4] boxes, float[2, 9, 2] scores"
CORNERS = uniform(0, 3, 2, 9, 1, 2)
CROWD = {"boxes": np.concatenate([CORNERS, CORNERS + 3], 3), "scores": uniform(0, 1, 2, 9, 2)}
case("areas_in_pixels", FOUND, "best", """count, kept, best, labels = BatchedNMS_TRT<numClasses = 2,
     topK = 9, keepTopK = 10, scoreThreshold = 0.3, iouThreshold = 0.2, isNormalized = 0,
     caffeSemantics = 0>(boxes, scores)""", oracle=formula(lambda b, s: detections(b, s, 1)[0]),
     **CROWD)
case("mmdeploy_suppression", FOUND, "rows, labels, places",
     """rows, labels, places = mmdeploy.TRTBatchedNMS<num_classes = 2, topk = -1, keep_topk = 10,
     score_threshold = 0.3, iou_threshold = 0.2, is_normalized = 0, clip_boxes = 0, return_index =
     1>(boxes, scores)""", oracle=formula(mmdeploy_detections), **CROWD)
case("onnx_suppression", FOUND, "y", """y = EfficientNMS_ONNX_TRT<max_output_boxes_per_class = 10,
     score_threshold = 0.3, iou_threshold = 0.2>(boxes, scores)""", oracle=formula(onnx_detections),
     **CROWD)
# fmt: on


@pytest.fixture(scope="module")
def verdicts(kiln, device, tmp_path_factory):
    return CASES.run(kiln, device, tmp_path_factory.mktemp("plugins"))


@pytest.mark.parametrize("name", CASES)
def test_matches_its_oracle(verdicts, name):
    assert verdicts[name].startswith("PASS"), verdicts[name]
