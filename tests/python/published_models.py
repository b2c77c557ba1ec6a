"""Published models of many kinds against ONNX Runtime, each at two sizes from one engine.

They take minutes to download and export, so pytest runs them only when this file is named:

    pytest tests/python/published_models.py
"""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from test_pretrained import download

from bench.accuracy import relative_error

pytestmark = pytest.mark.filterwarnings("ignore")


class Engine:
    def __init__(self, kiln, device, model, folder):
        self.kiln, self.device, self.file = kiln, device, folder / "engine"
        self.oracle = onnxruntime.InferenceSession(model)
        kiln.succeed("build", model, "-o", self.file)

    def check(self, *arrays, tolerance=1e-4):
        """Our outputs, once they are seen to agree."""
        names = [port.name for port in self.oracle.get_inputs()]
        inputs = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True)}
        actual = self.kiln.run(self.file, inputs, "--device", self.device, "--no-tf32")
        assert relative_error(actual, self.oracle.run(None, inputs)) < tolerance
        return actual


@pytest.fixture
def load(kiln, device, tmp_path):
    return lambda model: Engine(kiln, device, model, tmp_path)


@pytest.fixture
def export(load, tmp_path):
    def export(module, forward, *inputs):
        """Each input is an example, and the names of its dynamic axes."""

        class Exported(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.module = module

            def forward(self, *tensors):
                return forward(*tensors)

        axes = {f"input_{i}": names for i, (_, names) in enumerate(inputs)}
        path = tmp_path / "model.onnx"
        examples = tuple(example for example, _ in inputs)
        options = {"input_names": list(axes), "dynamic_axes": axes, "dynamo": False}
        with torch.no_grad():
            torch.onnx.export(Exported().eval(), examples, path, **options)
        return load(path)

    return export


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def tokens(*shape):
    return torch.randint(5, 99, shape, generator=torch.Generator().manual_seed(0))


def cache_of(past):
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache


def tensors_of(cache):
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]


def generate(engine, context, prompt, past):
    for _ in range(3):
        logits, *past = engine.check(*context, prompt, *past)
        prompt = logits[:, -1:].argmax(-1)


def test_distilgpt2_with_a_cache(export):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def step(ids, *past):
        result = model(input_ids=ids, past_key_values=cache_of(past), use_cache=True)
        return result.logits, *tensors_of(result.past_key_values)

    past = [(noise(1, 12, 2, 64), {2: "past"})] * 12
    engine = export(model, step, (tokens(1, 3), {1: "length"}), *past)
    generate(engine, [], tokens(1, 5), [noise(1, 12, 0, 64)] * 12)


def test_t5_with_a_cache(export):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")

    def step(source, ids, *past):
        cache = transformers.EncoderDecoderCache(cache_of(past), transformers.DynamicCache())
        result = model(input_ids=source, decoder_input_ids=ids, past_key_values=cache)
        return result.logits, *tensors_of(result.past_key_values.self_attention_cache)

    past = [(noise(1, 8, 2, 64), {2: "past"})] * 12
    engine = export(
        model, step, (tokens(1, 6), {1: "source"}), (tokens(1, 3), {1: "length"}), *past
    )
    for length in (4, 11):
        generate(engine, [tokens(1, length)], tokens(1, 2), [noise(1, 8, 0, 64)] * 12)


def test_whisper(export):
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    engine = export(
        model,
        lambda sound, ids: model(input_features=sound, decoder_input_ids=ids).logits,
        (noise(1, 80, 3000), {}),
        (tokens(1, 3), {1: "length"}),
    )
    for length in (2, 9):
        engine.check(noise(1, 80, 3000), tokens(1, length))


IMAGE = (noise(1, 3, 112, 140), {0: "batch", 2: "height", 3: "width"})


def test_detr(export):
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    engine = export(model, lambda image: model(image).to_tuple()[:2], IMAGE)
    engine.check(noise(1, 3, 160, 200))
    engine.check(noise(2, 3, 97, 131))


def test_dinov2(export):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    engine = export(model, lambda image: model(image).last_hidden_state, IMAGE)
    engine.check(noise(1, 3, 224, 224))
    engine.check(noise(2, 3, 98, 154))


def test_mask_rcnn_with_seeded_weights(export):
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    torch.manual_seed(0)
    limits = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5, "box_score_thresh": 0.0}
    model = maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=3, min_size=96, max_size=160, **limits
    )
    with torch.no_grad():  # Batch statistics, without which the activations overflow.
        for _ in range(30):
            model.backbone(noise(2, 3, 64, 64))
    image = (noise(3, 100, 120).sigmoid(), {1: "height", 2: "width"})
    engine = export(model, lambda image: tuple(model([image])[0].values()), image)
    engine.check(noise(3, 100, 120).sigmoid(), tolerance=1e-3)
    engine.check(noise(3, 150, 81).sigmoid(), tolerance=1e-3)


def test_quantized_minilm(load):
    engine = load(download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    for shape in [(1, 7), (3, 20)]:
        # A last-bit difference before a quantizer becomes a whole step after it.
        ones = np.ones(shape, np.int64)
        engine.check(tokens(*shape) + 2000, ones, 0 * ones, tolerance=5e-2)


def test_piper_without_noise(load):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    engine = load(download("rhasspy/piper-voices", voice))
    for length in (9, 30):
        engine.check(tokens(1, length), [length], np.float32([0, 1, 0]), tolerance=1e-3)
