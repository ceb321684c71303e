"""Runs exported policies where neither Ray nor the library can be imported: python exported.py SUFFIX FOLDER..."""

import pickle
import sys
from pathlib import Path


def runner_of(path):
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    import torch

    module = torch.export.load(path).module()
    return lambda inputs: {k: v.numpy() for k, v in module({k: torch.tensor(v) for k, v in inputs.items()}).items()}


def play(run, steps):
    """Each step gives every input. The memories of all but the first are replaced by the policy's own."""
    memories, outputs = {}, []
    for inputs in steps:
        outputs.append(run(inputs | memories))
        memories = {name.replace("next_", ""): value for name, value in outputs[-1].items() if "next_memory" in name}
    return outputs


if __name__ == "__main__":
    sys.modules.update(ray=None, rllib_evo=None, gymnasium=None)
    for folder in map(Path, sys.argv[2:]):
        steps = pickle.loads((folder / "inputs.pkl").read_bytes())
        outputs = play(runner_of(folder / f"exported{sys.argv[1]}"), steps)
        (folder / "outputs.pkl").write_bytes(pickle.dumps(outputs))
