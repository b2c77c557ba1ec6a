"""Published models against ONNX Runtime. They are downloaded from the Hugging Face hub."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from bench.accuracy import relative_error


def download(repository, file):
    try:
        return hf_hub_download(repository, file)
    except LocalEntryNotFoundError:
        pytest.skip(f"{repository} is not cached, and the hub cannot be reached")


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    import timm
    import torch

    weights = download("timm/resnet18.a1_in1k", "model.safetensors")
    model = timm.create_model("resnet18.a1_in1k", checkpoint_path=weights).eval()
    path = tmp_path_factory.mktemp("resnet18") / "model.onnx"
    # As the exporter writes it by default, with the weights in a second file.
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        path,
        input_names=["image"],
        dynamic_shapes=({0: "batch"},),
    )
    return path


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("flag", "tolerance"), [("--no-tf32", 1e-4), ("--fp16", 1e-2)])
def test_resnet18(kiln, device, resnet18, flag, tolerance):
    inputs = {"image": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}
    expected = onnxruntime.InferenceSession(resnet18).run(None, inputs)
    actual = kiln.run(resnet18, inputs, "--device", device, flag)
    assert relative_error(actual, expected) < tolerance


TEXTS = [
    ["Hello"],
    ["A kiln fires pottery.", "The cat sat on the mat, and would not be moved.", "Yes."],
    ["An engine is built once and run many times. " * 12, "A short one, padded."],
]


@pytest.mark.parametrize(("flags", "tolerance"), [([], 1e-4), (["--fp16"], 1e-2)], ids=str)
def test_minilm_at_three_shapes_from_one_engine(kiln, device, tmp_path, flags, tolerance):
    from tokenizers import Tokenizer

    model = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    oracle = onnxruntime.InferenceSession(model)
    ranges = [f"--shape={given.name}=1x1:2x32:4x256" for given in oracle.get_inputs()]
    kiln.succeed("build", model, "-o", tmp_path / "engine", *ranges, *flags)

    for texts in TEXTS:
        encoded = tokenizer.encode_batch(texts)
        inputs = {
            "input_ids": np.array([text.ids for text in encoded]),
            "attention_mask": np.array([text.attention_mask for text in encoded]),
            "token_type_ids": np.array([text.type_ids for text in encoded]),
        }
        actual = kiln.run(tmp_path / "engine", inputs, "--device", device, "--no-tf32")
        assert relative_error(actual, oracle.run(None, inputs)) < tolerance
