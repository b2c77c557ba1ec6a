"""Writes models as ONNX backend-test folders, and runs them with tests/backend/run_cases.cpp."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

# A process starts a device once, and a fault that poisons it spoils no more than its own batch.
BATCH = 40


def write_case(folder, model, data_sets, rtol, atol):
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": rtol, "atol": atol}))
    for number, (inputs, outputs) in enumerate(data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for position, tensor in enumerate(tensors):
                if not isinstance(tensor, onnx.TensorProto):
                    tensor = onnx.numpy_helper.from_array(np.asarray(tensor))
                onnx.save_tensor(tensor, data_set / f"{kind}_{position}.pb")
    return folder


def run_cases(kiln, device, folders):
    """For each folder's name, its line: PASS, WRONG, REFUSED or CRASHED, and then why."""
    environment = {**os.environ, "KILN_DEVICE": device, "OMP_NUM_THREADS": "1"}

    def run_batch(batch):
        lines = []
        while len(lines) < len(batch):
            command = [kiln.path.with_name("run_cases"), *batch[len(lines) :]]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            lines += done.stdout.splitlines()
            if len(lines) < len(batch):
                lines.append(f"CRASHED with status {done.returncode}: {done.stderr}")
        return lines

    batches = [folders[first : first + BATCH] for first in range(0, len(folders), BATCH)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        lines = [line for lines in pool.map(run_batch, batches) for line in lines]
    return {folder.name: line for folder, line in zip(folders, lines, strict=True)}
