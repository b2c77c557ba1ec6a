// The nodes that end a detector exported for TensorRT, where they are plugins. Their results have a
// fixed length, so the host need not wait for them.

#include <cmath>

#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

/// As in TensorRT, the most scores of one image that EfficientNMS_TRT considers.
constexpr int64_t kMostCandidates = 5000;

/// Boxes as float32 [B, N, 1 or C, 4], and scores as float32 [B, N, C].
struct Predictions {
  Value boxes;
  Value scores;
};

Predictions predictions_of(const Call& c) {
  const Value boxes = c[0].rank() == 3 ? unsqueeze(c[0], 2) : c.of_rank(0, 4);
  const Value scores = c[1].rank() == 4 ? squeeze(c[1], 3) : c.of_rank(1, 3);
  Graph& graph = c.graph();
  graph.require(equal(boxes.dim(3), 4), "a box has {} coordinates, not 4", {boxes.dim(3)});
  graph.require(equal(boxes.dim(0), scores.dim(0)), "boxes have a batch of {} but scores one of {}",
                {boxes.dim(0), scores.dim(0)});
  graph.require(equal(boxes.dim(1), scores.dim(1)), "there are {} boxes but {} rows of scores",
                {boxes.dim(1), scores.dim(1)});
  graph.require(max(equal(boxes.dim(2), 1), equal(boxes.dim(2), scores.dim(2))),
                "there are boxes for {} classes but scores for {}", {boxes.dim(2), scores.dim(2)});
  const Shape shape = {scores.dim(0), scores.dim(1), boxes.dim(2), 4};
  return {reshape(cast(boxes, DType::f32), shape), cast(scores, DType::f32)};
}

Value front_half(Value boxes) { return slice_axis(boxes, -1, 0, 2); }
Value back_half(Value boxes) { return slice_axis(boxes, -1, 2, 2); }

/// The lower corner, and then the upper one moved out by `margin`.
Value ordered(Value boxes, double margin = 0) {
  const Value a = front_half(boxes);
  const Value b = back_half(boxes);
  return concat({minimum(a, b), maximum(a, b) + margin}, -1);
}

/// The boxes [B, M, 4] at the positions [B, M] of `boxes` [B, N, 1 or C, 4] in the classes [B, M].
Value pick_boxes(Value boxes, Value anchors, Value classes) {
  const Value columns =
      boxes.dim(2) == 1 ? anchors : anchors * boxes.dim(2) + clamp_index(classes, boxes.dim(2));
  const Value rows = positions(anchors, 0) * (boxes.dim(1) * boxes.dim(2)) + columns;
  return gather(merge_axes(boxes, 0, 3), rows, 0);
}

/// The best of each row of some scores.
struct Ranking {
  Value positions;
  Value scores;
  Value is_found;  ///< False for a score that was not eligible.
};

Ranking rank_scores(Value scores, Value is_eligible, const Dim& most) {
  // The others rank below any real score.
  const Value place = clamp(cast(positions(scores, -1), DType::f32), 0, 0x1p23);
  const Value masked = select(is_eligible, scores, (place - 0x1p24) * 0x1p100);
  const Value order = sort(masked, true, min(most, scores.dim(-1)));
  return {order, gather_elements(scores, order, -1), gather_elements(is_eligible, order, -1)};
}

/// The four results, from the best boxes of each image and their classes. Rows past the last
/// detection are zeros, with the class `no_class`.
Values detections(const Ranking& best, Value boxes, Value classes, int64_t length, DType dtype,
                  double no_class) {
  const auto filled = [&](Value x, Value is_found, double fill) {
    return pad_axis(select(is_found, x, fill), 1, 0, length - x.dim(1), fill);
  };
  return {reduce(Reduction::sum, cast(best.is_found, DType::i32), {1}),
          cast(filled(boxes, unsqueeze(best.is_found, 2), 0), dtype),
          cast(filled(best.scores, best.is_found, 0), dtype),
          filled(classes, best.is_found, no_class)};
}

/// As corners. With anchors, the boxes are corrections to those.
Value decode(Value boxes, Value anchors, bool is_centered) {
  if (!is_centered) return anchors ? ordered(boxes) + ordered(anchors) : boxes;
  Value center = front_half(boxes);
  Value size = back_half(boxes);
  if (anchors) {
    center = center * back_half(anchors) + front_half(anchors);
    size = unary(Op::exp, size) * back_half(anchors);
  }
  return concat({center - size / 2, center + size / 2}, -1);
}

/// Whether each of the ranked boxes [B, M, 4] survives those before it in its class.
Value survivors(Value boxes, Value is_found, Value classes, const Dim& class_count,
                double threshold) {
  const Value place = unsqueeze(positions(is_found, 1), 1);
  const Value is_member = equals(unsqueeze(classes, 1), arange(boxes.graph(), class_count, 1, 3));
  const Value order = select(is_member & unsqueeze(is_found, 1), place, -1);
  const Value kept = suppress(ordered(boxes), order, scalar_like(boxes, threshold));
  return cast(squeeze(reduce(Reduction::max, cast(kept, DType::u8), {1}), 1), DType::boolean);
}

Values lower_efficient_nms(const Call& c) {
  const auto [all_boxes, raw] = predictions_of(c);
  const int64_t length = counting_number(c, "max_output_boxes", 100);
  const double coding = number(c, "box_coding", 0);
  expect(coding == 0 || coding == 1, "attribute 'box_coding' is {}, but must be 0 or 1", coding);
  const Value anchors = c.has(2) ? unsqueeze(cast(c.of_rank(2, 3), DType::f32), 2) : Value();
  const bool is_activated = number(c, "score_activation", 0) != 0;
  const auto activate = [&](Value x) { return is_activated ? unary(Op::sigmoid, x) : x; };

  // Ranked before the sigmoid, which rounds large scores into ties.
  const Value is_eligible =
      (number(c, "score_threshold", 0.5) <= activate(raw)) &
      ~equals(cast(positions(raw, 2), DType::f32), number(c, "background_class", -1));
  const Ranking ranked =
      rank_scores(merge_axes(raw, 1, 3), merge_axes(is_eligible, 1, 3), kMostCandidates);
  const Value places = ranked.positions / raw.dim(2);
  const Value classes = ranked.positions - places * raw.dim(2);
  const Value boxes = pick_boxes(decode(all_boxes, anchors, coding == 1), places, classes);

  const bool is_agnostic = number(c, "class_agnostic", 0) != 0;
  const Value kept = survivors(boxes, ranked.is_found, is_agnostic ? classes * 0.0 : classes,
                               is_agnostic ? 1 : raw.dim(2), number(c, "iou_threshold", 0.5));
  Ranking best = rank_scores(ranked.scores, kept, length);
  best.scores = activate(best.scores);
  const Value labels = gather_elements(classes, best.positions, 1);
  return detections(best, pick_boxes(unsqueeze(boxes, 2), best.positions, labels),
                    cast(labels, DType::i32), length, c[0].dtype(), 0);
}

/// The rows of an image, a class and a box, for all images together. The last row is repeated.
Value lower_efficient_onnx_nms(const Call& c) {
  const auto [all_boxes, scores] = predictions_of(c);
  const int64_t length = counting_number(c, "max_output_boxes_per_class");
  const Value is_eligible = number(c, "score_threshold", 0.5) <= scores;
  const Ranking ranked =
      rank_scores(merge_axes(scores, 1, 3), merge_axes(is_eligible, 1, 3), kMostCandidates);
  const Value places = ranked.positions / scores.dim(2);
  const Value classes = ranked.positions - places * scores.dim(2);
  const Value corners = decode(all_boxes, Value(), number(c, "center_point_box", 0) != 0);
  const Value kept = survivors(pick_boxes(corners, places, classes), ranked.is_found, classes,
                               scores.dim(2), number(c, "iou_threshold", 0.5));
  const Value is_allowed =
      scan(Reduction::sum, cast(kept, DType::i64), 1) <= static_cast<double>(length);
  const Value is_chosen = flatten(kept & is_allowed);
  const Value last = reduce(Reduction::sum, cast(is_chosen, DType::i64), {0}) - 1;
  const Dim count = scores.dim(0) * length;
  const Value chosen =
      gather(compact(is_chosen, count), minimum(arange(c.graph(), count), last), 0);
  const Value rows = stack({iota(c.graph(), places.shape(), 0), classes, places}, 2);
  return cast(select(0 <= last, gather(merge_axes(rows, 0, 2), chosen, 0), 0), DType::i32);
}

/// How boxes are measured. In pixels both ends of a side count, but only Caffe does so for the
/// sides of an intersection too.
enum class Measure : uint8_t { exact, pixels, pixels_but_exact_overlap };

/// As `suppress`, for the one measure that no change of the boxes gives, and a box at a time.
Value suppress_by_pixel_areas(const Call& c, Value corners, Value order, double threshold) {
  const Value boxes =
      gather(merge_axes(corners, 0, 2), positions(order, 0) * corners.dim(1) + order, 0);
  const auto area = [](Value sides) { return pick(sides, -1, 0) * pick(sides, -1, 1); };
  const Value areas = area(back_half(boxes) - front_half(boxes) + 1);
  return repeat(c.region(), order.dim(2), {0 <= order}, [&](const Trip& trip) {
    const Value is_alive = trip.carried[0];
    const auto current = [&](Value all) { return gather(all, reshape(trip.index, {1}), 2); };
    const Value box = current(trip[boxes]);
    const Value low = maximum(front_half(box), front_half(trip[boxes]));
    const Value high = minimum(back_half(box), back_half(trip[boxes]));
    const Value shared = area(clamp(high - low, 0, INFINITY));
    const Value overlaps = threshold < shared / (current(trip[areas]) + trip[areas] - shared);
    const Value is_later = trip.index < positions(is_alive, 2);
    return Values{is_alive & ~(current(is_alive) & is_later & overlaps)};
  })[0];
}

struct ClassSuppression {
  double least_score;
  double background;
  Dim candidates;  ///< Of each class.
  double threshold;
  Measure measure;
  int64_t length;
  bool clips;
};

/// The best survivors of each image.
struct Survivors {
  Ranking best;
  Value boxes;
  Value classes;
  Value places;
};

Survivors suppress_by_class(const Call& c, const Predictions& predictions,
                            const ClassSuppression& rules) {
  const auto& [boxes, scores] = predictions;
  const Value by_class = transpose(scores, {0, 2, 1});
  const Value is_eligible = (rules.least_score < by_class) &
                            ~equals(cast(positions(by_class, 1), DType::f32), rules.background);
  const Ranking ranked = rank_scores(by_class, is_eligible, rules.candidates);
  const Value extents = ordered(merge_axes(boxes, 1, 3), rules.measure == Measure::pixels ? 1 : 0);
  const Value rows =
      ranked.positions * boxes.dim(2) + clamp_index(positions(by_class, 1), boxes.dim(2));
  const Value order = select(ranked.is_found, rows, -1);
  const Value kept = rules.measure == Measure::pixels_but_exact_overlap
                         ? suppress_by_pixel_areas(c, extents, order, rules.threshold)
                         : suppress(extents, order, scalar_like(extents, rules.threshold));

  const Ranking best =
      rank_scores(merge_axes(ranked.scores, 1, 3), merge_axes(kept, 1, 3), rules.length);
  const Value classes = best.positions / ranked.scores.dim(2);
  const Value places = gather_elements(merge_axes(ranked.positions, 1, 3), best.positions, 1);
  const Value chosen = pick_boxes(boxes, places, classes);
  return {best, rules.clips ? clamp(chosen, 0, 1) : chosen, classes, places};
}

Values lower_batched_nms_dynamic(const Call& c) {
  const Predictions predictions = predictions_of(c);
  const int64_t length = counting_number(c, "keepTopK");
  const Dim class_count = predictions.scores.dim(2);
  const Dim declared = counting_number(c, "numClasses");
  c.graph().require(equal(class_count, declared), "there are scores for {} classes, not {}",
                    {class_count, declared});
  if (c.has_attribute("shareLocation")) {
    const Dim sets = number(c, "shareLocation") != 0 ? 1 : class_count;
    c.graph().require(equal(predictions.boxes.dim(2), sets),
                      "there are {} boxes for each row of scores, but 'shareLocation' needs {}",
                      {predictions.boxes.dim(2), sets});
  }
  const Measure measure = number(c, "isNormalized", 1) != 0     ? Measure::exact
                          : number(c, "caffeSemantics", 1) != 0 ? Measure::pixels
                                                                : Measure::pixels_but_exact_overlap;
  const Survivors found = suppress_by_class(c, predictions,
                                            {.least_score = number(c, "scoreThreshold"),
                                             .background = number(c, "backgroundLabelId", -1),
                                             .candidates = counting_number(c, "topK"),
                                             .threshold = number(c, "iouThreshold"),
                                             .measure = measure,
                                             .length = length,
                                             .clips = number(c, "clipBoxes", 1) != 0});
  return detections(found.best, found.boxes, cast(found.classes, c[0].dtype()), length,
                    c[0].dtype(), -1);
}

/// MMDeploy's: boxes with their scores, their classes, and their places among the boxes.
Values lower_mmdeploy_nms(const Call& c) {
  const Predictions predictions = predictions_of(c);
  const int64_t length = counting_number(c, "keep_topk");
  const Dim count = predictions.boxes.dim(1);
  const Dim candidates = number(c, "topk", -1) < 1 ? count : counting_number(c, "topk");
  const Survivors found = suppress_by_class(c, predictions,
                                            {.least_score = number(c, "score_threshold"),
                                             .background = number(c, "background_label_id", -1),
                                             .candidates = candidates,
                                             .threshold = number(c, "iou_threshold"),
                                             .measure = Measure::exact,
                                             .length = length,
                                             .clips = number(c, "clip_boxes", 1) != 0});
  const auto padded = [&](Value labels) {
    return detections(found.best, found.boxes, cast(labels, DType::i32), length, c[0].dtype(), -1);
  };
  const Values rows = padded(found.classes);
  const Value set = clamp_index(found.classes, predictions.boxes.dim(2));
  return {concat({rows[1], unsqueeze(rows[2], 2)}, 2), rows[3],
          padded(set * count + found.places)[3]};
}

Values lower_batched_nms(const Call& c) {
  Values results = lower_batched_nms_dynamic(c);
  results[0] = flatten(results[0]);
  return results;
}

}  // namespace

OperatorGroup detection_operators() {
  std::vector<Operator> rows = {
      {"BatchedNMS_TRT", lower_batched_nms},
      {"BatchedNMSDynamic_TRT", lower_batched_nms_dynamic},
      {"EfficientNMS_ONNX_TRT", lower_efficient_onnx_nms},
      {"EfficientNMS_TRT", lower_efficient_nms},
      {"TRTBatchedNMS", lower_mmdeploy_nms},
  };
  return {"Detection", kAnyDomain, std::move(rows),
          "The plugins of TensorRT and MMDeploy, in whichever domain the exporter put them. See "
          "[Plugins](plugins.md#detection)."};
}

}  // namespace tk
