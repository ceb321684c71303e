"""Networks acting in a batch of envs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rllib_evo.envs.batches import Envs
from rllib_evo.networks.distributions import draw_actions, standard_noise
from rllib_evo.networks.stack import Stack
from rllib_evo.rollout.loop import Decisions


class StackActor:
    """Each group of n agents acts in one pass of its stack. On a GPU, that costs one copy each way."""

    def __init__(self, stacks: Sequence[Stack], envs: Envs, rng: np.random.Generator) -> None:
        self.stacks, self.rng = stacks, rng
        pairs = zip(stacks, envs.groups, strict=True)
        self.memories = [stack.network.blank_memories(len(group), envs.size) for stack, group in pairs]
        """For each group, by name, [n, E, 2, H]. They are replaced and never changed, so a caller may keep them."""
        self.features: list[Tensor] = []
        """For each group, [n, E, 1, F], of the last step."""

    @torch.inference_mode()
    def __call__(self, envs: Envs) -> Decisions:
        decisions, self.features = [], []
        for stack, group, seen, memories in zip(self.stacks, envs.groups, envs.inputs, self.memories, strict=True):
            device = stack.weights.device
            if (is_new := envs.is_new[:, group]).any():
                forgets = torch.from_numpy(is_new.T[..., None, None]).to(device)
                memories |= {name: memory.masked_fill(forgets, 0) for name, memory in memories.items()}
            by_agent = torch.from_numpy(seen.swapaxes(0, 1)[:, :, None].copy()).to(device)
            passed = stack.for_agents(stack.network.act, by_agent, memories["memory"])
            outputs, _, memories["memory"], features = passed
            outputs = outputs.numpy(force=True)[:, :, 0].swapaxes(0, 1)
            noise = standard_noise(stack.network.actions, self.rng, *outputs.shape[:2], in_bulk=True)
            decisions.append({"actions": draw_actions(outputs, stack.network.actions, noise), "outputs": outputs})
            self.features.append(features)
        return decisions
