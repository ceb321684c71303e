"""`rllib export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rllib_evo.cli.options import Latest
from rllib_evo.cli.outputs import check_output, write_output
from rllib_evo.cli.terminal import out as console
from rllib_evo.cli.terminal import print_table
from rllib_evo.policy.export import FORMATS, exported
from rllib_evo.policy.graph import PolicyGraph
from rllib_evo.results.policies import load_policy


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A checkpoint, trial or experiment folder.")],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .onnx or .pt2.")],
    latest: Latest = False,
) -> None:
    """Write a policy to a file that runs without Ray or this library."""
    out = check_output(out, "--out", FORMATS)
    graph = PolicyGraph(load_policy(run, latest=latest))
    write_output(out, exported(graph, out.suffix.lower()))
    inputs = graph.blank_inputs(1)
    rows = [
        [role, name, str(tensor.dtype).removeprefix("torch."), ", ".join(["batch", *map(str, tensor.shape[1:])])]
        for role, tensors in (("input", inputs), ("output", graph(inputs)))
        for name, tensor in tensors.items()
    ]
    console.print(f"The policy is in {out}")
    print_table(["", "name", "type", "shape"], rows)
