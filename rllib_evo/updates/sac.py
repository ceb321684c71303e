"""SAC: a Gaussian squashed by tanh, which earns the critics' value and its own entropy.

With a network for the state's value it is the first form (Haarnoja et al. 2018, arXiv 1801.01290). Without, and with a
learned temperature, it is the second (arXiv 1812.05905). Choices are not drawn: their probabilities stand for them,
which gives exact means (Christodoulou 2019, arXiv 1910.07207).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from rllib_evo.networks.distributions import LOG_STD_RANGE, log_std_slope, squashed_log_std
from rllib_evo.networks.mlp import MLP
from rllib_evo.updates import choices
from rllib_evo.updates.actor_critic import ActorTrainer, Critics, Judgement
from rllib_evo.updates.adam import Adam
from rllib_evo.updates.transitions import Columns


class SACAgent(NamedTuple):
    """What one agent's update changes. Agents may share any of it."""

    actor: ActorTrainer
    """Its outputs are the means, and then as many for the log deviations."""
    critics: Critics
    state_value: Critics | None = None
    temperature: Adam | None = None
    """Of log alpha, if that is learned."""
    head: slice = slice(None)
    """The agent's own in each half of the actor's outputs."""


class Draw(NamedTuple):
    action: Tensor  # [B, A]
    log_probability: Tensor  # [B, 1]
    offset: Tensor  # [B, A], from the mean and before the tanh


@dataclass(frozen=True)
class SAC:
    gamma: float
    tau: float
    actor_lr: float
    critic_lr: float
    policy_delay: int = 1
    target_update_interval: int = 1
    alpha: float = 0.0
    """For an agent without a `temperature`."""
    alpha_lr: float = 0.0
    regularisation: float = 0.0
    squashes_log_std: bool = False
    """Otherwise the log deviations are clipped."""
    choice_entropy: float = 0.3
    """A learned temperature aims at this share of the choices' highest entropy, and at -1 for each number."""

    @torch.no_grad()
    def update(
        self,
        agent: SACAgent,
        batch: Columns[Tensor],
        number: int,
        rng: np.random.Generator,
        features: Callable[[int], Tensor] | None = None,
    ) -> Tensor:
        """Make the update with this `number`, counted from 1. Return the critics' errors.

        If the actor does not see what the critics do, `features` gives its input: for 0 before the step, and for 1
        after it. The actor's gradient flows on into the former.
        """
        see = features or (batch.observation, batch.next_observation).__getitem__
        alpha = self._alpha(agent)
        if agent.state_value:
            next_value = agent.state_value.target_value(batch.next_observation)
        else:
            *_, draw = self._draw(agent, see(1), rng)
            next_value = agent.critics.target_value(torch.cat([batch.next_observation, draw.action], dim=1))
            next_value -= alpha * draw.log_probability
        errors = agent.critics.update(batch, next_value, gamma=self.gamma, lr=self.critic_lr)
        if number % self.policy_delay == 0:
            self._update_actor(agent, batch.observation, see(0), alpha, rng)
        if number % self.target_update_interval == 0:
            (agent.state_value or agent.critics).move_targets(self.tau)
        return errors

    @torch.inference_mode()
    def update_without_targets(
        self, agent: SACAgent, batches: Columns[Tensor], numbers: range, rng: np.random.Generator
    ) -> Tensor:
        """Make the updates with these `numbers` as in CrossQ (Bhatt et al. 2024, arXiv 1902.05605).

        Each takes an equal part of `batches`. The next actions are drawn for all at once, since on small networks
        torch's calls cost as much as the arithmetic. Return the last errors.
        """
        alpha, (*_, draw) = self._alpha(agent), self._draw(agent, batches.next_observation, rng)
        discount = self.gamma * (1 - batches.terminated)
        reward = batches.reward / agent.critics.reward_unit - alpha * discount * draw.log_probability
        successors = torch.cat([batches.next_observation, draw.action], dim=1)
        columns = batches.observation_action, successors, batches.observation, reward, discount
        steps, successors, *others = (each.unflatten(0, (len(numbers), -1)) for each in columns)
        for number, inputs, state, *backup in zip(numbers, torch.cat([steps, successors], 1), *others, strict=True):
            errors = agent.critics.update_without_targets(inputs, *backup, lr=self.critic_lr)
            if number % self.policy_delay == 0:
                self._update_actor(agent, state, state, alpha, rng)
        return errors

    def _alpha(self, agent: SACAgent) -> float:
        return math.exp(agent.temperature.parameters) if agent.temperature else self.alpha

    def _update_actor(
        self, agent: SACAgent, state: Tensor, features: Tensor, alpha: float, rng: np.random.Generator
    ) -> None:
        """The state's value and the temperature learn from the same draw."""
        outputs, mean, log_std, draw = self._draw(agent, features, rng)
        value, slope = lower_value(agent.critics.frozen, state, draw.action)
        agent.actor.latest = Judgement(value, draw.log_probability, alpha)
        gradient, count, least_entropy = torch.zeros_like(outputs), mean.shape[1], -float(mean.shape[1])
        of_means, of_log_stds = (half[:, agent.head] for half in gradient.chunk(2, dim=1))
        if actions := agent.actor.network.layout.chooses:
            of_means[:, count:] = choices.gradient(draw.action[:, count:], slope, features, actions, alpha)
            least_entropy += self.choice_entropy * choices.most_entropy(features, actions)
            draw, slope = draw._replace(action=draw.action[:, :count]), slope[:, :count]
        if count:
            by_mean, by_log_std = actor_gradients(
                mean, log_std, draw, slope, alpha=alpha, regularisation=self.regularisation
            )
            of_means[:, :count] = by_mean
            of_log_stds[:, :count] = by_log_std * log_std_slope(log_std) if self.squashes_log_std else by_log_std
        if features.requires_grad:
            features.backward(agent.actor.network.backward_to_input(gradient, slice(None)))
        agent.actor.step(gradient, lr=self.actor_lr)
        if agent.state_value:
            agent.state_value.regress(state, value - alpha * draw.log_probability, lr=self.critic_lr)
        if agent.temperature:
            excess_entropy = -least_entropy - draw.log_probability.mean()
            agent.temperature.gradient.copy_(alpha * excess_entropy)
            agent.temperature.step(self.alpha_lr)
            if actions:  # where options tie, no temperature lowers the entropy, and it would fall without end
                agent.temperature.parameters.clamp_(min=math.log(choices.COLDEST))

    def _draw(self, agent: SACAgent, features: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor, Draw]:
        """Return the actor's outputs, and the agent's means and log deviations, too."""
        outputs = agent.actor.network.forward(features)
        mean, log_std = (half[:, agent.head] for half in outputs.chunk(2, dim=1))
        if actions := agent.actor.network.layout.chooses:
            log_shares = choices.log_shares(mean, features, actions)
            mean, log_std = mean[:, : actions.num_numbers], log_std[:, : actions.num_numbers]
        log_std = squashed_log_std(log_std) if self.squashes_log_std else log_std
        noise = torch.from_numpy(rng.standard_normal(mean.shape, np.float32)).to(mean.device)
        draw = squashed_draw(mean, log_std, noise)
        if actions:
            shares = log_shares.exp()
            log_probability = draw.log_probability + (shares * log_shares).sum(1, keepdim=True)
            draw = Draw(torch.cat([draw.action, shares], dim=1), log_probability, draw.offset)
        return outputs, mean, log_std, draw


def squashed_draw(mean: Tensor, log_std: Tensor, noise: Tensor) -> Draw:
    log_std = log_std.clamp(*LOG_STD_RANGE)
    offset = log_std.exp() * noise
    unsquashed = mean + offset
    log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))  # log(1 - tanh^2), which stays finite
    log_probability = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return Draw(unsquashed.tanh(), log_probability.sum(1, keepdim=True), offset)


def lower_value(critics: MLP, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """Return min_i Q_i(s, a) [B, 1], and its derivative by the action [B, A]."""
    values = critics.forward(torch.cat([observation, action], dim=1))
    first_is_lower = values[0] <= values[1]
    chosen = torch.stack([first_is_lower, ~first_is_lower]).float()
    return values.amin(0), critics.backward_to_input(chosen, slice(observation.shape[1], None)).sum(0)


def actor_gradients(
    mean: Tensor, log_std: Tensor, draw: Draw, slope: Tensor, *, alpha: float, regularisation: float
) -> tuple[Tensor, Tensor]:
    """Differentiate mean(alpha log pi - Q) + regularisation (mean mu^2 + mean log_std^2) by `mean` and `log_std`.

    `slope` is dQ/da at the draw.
    """
    by_unsquashed, decay = (
        2 * alpha * draw.action - slope * (1 - draw.action.square()),
        2 * regularisation / mean.shape[1],
    )
    is_free = log_std == log_std.clamp(*LOG_STD_RANGE)
    by_log_std = (by_unsquashed * draw.offset - alpha + decay * log_std) * is_free
    return (by_unsquashed + decay * mean) / len(mean), by_log_std / len(mean)
