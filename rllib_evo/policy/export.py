"""A policy as a file that runs without Ray or this library."""

import io
import logging
import warnings
from importlib.util import find_spec

import torch

from rllib_evo.policy.graph import PolicyGraph
from rllib_evo.settings import ConfigError

FORMATS = (".onnx", ".pt2")


def exported(graph: PolicyGraph, suffix: str) -> bytes:
    """The batch may have any size."""
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise ConfigError("ONNX needs an extra: pip install 'rllib_evo[onnx]'. A .pt2 file needs none.")
    inputs, batch = graph.blank_inputs(2), torch.export.Dim("batch")
    shapes = ({name: {0: batch} for name in inputs},)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the libraries that are not installed
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(graph, (inputs,), dynamic_shapes=shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names files on this machine
        if suffix == ".pt2":
            torch.export.save(program, stream := io.BytesIO())
            return stream.getvalue()
        names = {"input_names": list(inputs), "output_names": list(graph(inputs))}
        model = torch.onnx.export(program, dynamic_shapes=shapes, verbose=False, **names)  # type: ignore[arg-type]
    assert model is not None
    for each in model.model.graph.all_nodes():
        each.metadata_props.clear()  # the exporter's own traces
    return bytes(model.model_proto.SerializeToString())
