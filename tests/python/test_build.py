import os
import resource
import shutil

import numpy as np
import pytest
from small_models import DIGITS, SEVEN

OLD = b"the engine of an earlier build"


@pytest.mark.parametrize("flags", [[], ["--fp16"]], ids=["float32", "fp16"])
def test_same_bytes_wherever_and_however_it_is_built(kiln, tmp_path, flags):
    folder = tmp_path / "a folder, ünlike the other"
    folder.mkdir()
    shutil.copy(DIGITS, folder)
    kiln.succeed("build", DIGITS, "-o", tmp_path / "first", "--threads", 1, *flags)
    kiln.succeed("build", DIGITS.name, "-o", "../second", "--device", "cpu", *flags, cwd=folder)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_engine_needs_no_model_and_no_gpu_to_be_built(kiln, tmp_path, device):
    model, engine = shutil.copy(DIGITS, tmp_path), tmp_path / "engine"
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    kiln.succeed("build", model, "-o", engine, "--device", device, env=no_gpu)
    (tmp_path / DIGITS.name).unlink()
    digit, _ = kiln.run(engine, {"image": np.load(SEVEN)}, "--device", device)
    assert digit.tolist() == [7]


def test_the_model_is_never_overwritten(kiln, tmp_path):
    model = shutil.copy(DIGITS, tmp_path)
    assert "overwrite" in kiln.refuse("build", model, "-o", f"./{DIGITS.name}", cwd=tmp_path)
    assert (tmp_path / DIGITS.name).read_bytes() == DIGITS.read_bytes()


def test_bad_model_leaves_the_old_engine(kiln, tmp_path):
    (tmp_path / "engine").write_bytes(OLD)
    kiln.refuse("build", SEVEN, "-o", tmp_path / "engine")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [OLD]


def test_failed_write_leaves_the_old_engine(kiln, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (tmp_path / "engine").write_bytes(OLD)
    message = kiln.refuse("build", DIGITS, "-o", tmp_path / "engine", preexec_fn=limit_file_size)
    assert "File too large" in message
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [OLD]
