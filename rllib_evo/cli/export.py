"""`rllib export`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rllib_evo.cli.evaluate import tasks_in
from rllib_evo.cli.outputs import check_output, write_output
from rllib_evo.cli.terminal import number, print_table
from rllib_evo.cli.terminal import out as console
from rllib_evo.policy.export import FORMATS, exported
from rllib_evo.policy.graph import PolicyGraph
from rllib_evo.results.evaluation import Terms, Venue, adapted
from rllib_evo.results.policies import load_policy


def export(run: str, out: Path, choice: Mapping[str, Any], task: str | None, adapt_steps: int | None) -> None:
    out = check_output(out, "--out", FORMATS)
    if task is None and adapt_steps is None:
        policy = load_policy(run, **choice)
    else:
        terms = Terms(adapt_steps=adapt_steps, tasks=tasks_in([] if task is None else [task]), choice=choice)
        with redirect_stdout(sys.stderr):  # an env may print
            policy, returns = adapted(run, Venue(), terms)
        console.print(f"Adapting took the return from {number(returns[0])} to {number(returns[-1])}.")
    graph = PolicyGraph(policy)
    write_output(out, exported(graph, out.suffix.lower()))
    inputs = graph.blank_inputs(1)
    rows = [
        [role, name, str(tensor.dtype).removeprefix("torch."), ", ".join(["batch", *map(str, tensor.shape[1:])])]
        for role, tensors in (("input", inputs), ("output", graph(inputs)))
        for name, tensor in tensors.items()
    ]
    console.print(f"The policy is in {out}")
    print_table(["", "name", "type", "shape"], rows)
