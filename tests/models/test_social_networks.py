import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo import BaselineModule, MOAModule, SCMModule, parallel_env
from rllib_evo.models.social_modules import MODELS
from rllib_evo.networks.encoders import Convolutions

ENV = parallel_env("cleanup", num_agents=5)
SPACES = {"observation_space": ENV.observation_space("agent-0"), "action_space": ENV.action_space("agent-0")}


def stock_ppo(**env_config):
    return (
        PPOConfig()
        .environment("cleanup_env", env_config={"episode_length": 30, **env_config})
        .env_runners(num_env_runners=0)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *arguments, **keywords: "shared")
        .training(train_batch_size=80, minibatch_size=40, num_epochs=1)
    )


def test_the_baseline_has_the_published_size_and_initialisation():
    network = BaselineModule(**SPACES).network
    assert sum(each.numel() for each in network.parameters()) == 117_938
    lstm = network.memory.lstm
    torch.testing.assert_close(network.dense[0].weight.norm(dim=1), torch.ones(32))
    assert network.value.weight.norm().item() == pytest.approx(0.01)
    torch.testing.assert_close(lstm.weight_hh_l0.T @ lstm.weight_hh_l0, torch.eye(128))
    assert (lstm.bias_ih_l0 + lstm.bias_hh_l0).tolist() == [0] * 128 + [1] * 128 + [0] * 256


@pytest.mark.parametrize("kind", [BaselineModule, MOAModule, SCMModule])
def test_step_by_step_equals_the_whole_sequence_and_the_catalogs_model(kind):
    module, images = kind(**SPACES), torch.randint(256, (3, 6, 15, 15, 3), dtype=torch.uint8)
    start = {"memory": torch.tensor(module.get_initial_state()["memory"]).expand(3, -1, -1)}
    whole = module.forward_inference({"obs": {"curr_obs": images}, "state_in": start})
    state = start
    for t in range(6):
        step = module.forward_inference({"obs": {"curr_obs": images[:, t : t + 1]}, "state_in": state})
        state = step["state_out"]
        torch.testing.assert_close(step["action_dist_inputs"][:, 0], whole["action_dist_inputs"][:, t])
    torch.testing.assert_close(state, whole["state_out"])

    (model_class,) = (model for model in MODELS.values() if model.rl_module_class is kind)
    model = model_class(*SPACES.values(), 9, {}, "model")
    model.load_state_dict(module.state_dict())
    initial = [each.expand(3, -1) for each in model.get_initial_state()]
    logits, _ = model.forward({"obs": {"curr_obs": images.flatten(0, 1).float()}}, initial, None)
    torch.testing.assert_close(logits, whole["action_dist_inputs"].flatten(0, 1))


@pytest.mark.parametrize("shape", [(301, 15, 15, 3), (1, 3, 3, 3), (6, 4, 9, 3), (6, 9, 4, 3), (2, 5, 5, 1)], ids=str)
def test_the_convolution_equals_torchs_own(shape):
    torch.manual_seed(0)
    encoder = Convolutions(Box(0, 255, shape[1:], np.uint8), [(6, 3, 1)])
    images = torch.randint(256, shape, dtype=torch.uint8)
    (layer,) = encoder.layers
    layer.bias.data.normal_(std=0.1)
    expected = layer(images.permute(0, 3, 1, 2) / 255).relu().flatten(1)
    actual, weights = encoder(images), torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad((each * weights).sum(), list(layer.parameters())) for each in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-2)


def test_the_curiosity_models_are_plain_layers_on_their_joined_inputs():
    model = SCMModule(**SPACES).network.curiosity
    model.inverse_model[1].bias.data += 1  # its one ReLU may start dead
    images = torch.randint(256, (2, 4, 15, 15, 3), dtype=torch.uint8)
    context, influence = torch.randn(2, 3, 45 + 128), torch.rand(2, 3)
    features = model.encoder(images.flatten(0, 1)).view(2, 4, -1)
    now, then = features[:, :-1], features[:, 1:]

    def plainly(layers, *inputs):
        return layers[1](layers[0](torch.cat(inputs, dim=-1)).tanh()).relu()

    forward = (plainly(model.forward_model, now, context, influence[..., None]) - then).square().mean(-1) / 2
    inverse = (plainly(model.inverse_model, now, then, context)[..., 0] - influence).square()
    torch.testing.assert_close(model(images, context, influence), (forward, inverse))


def test_stock_ppo_on_the_old_api_stack_trains_the_catalogs_model(ray_address):
    config = stock_ppo().api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    algorithm = config.training(model={"custom_model": "baseline_lstm", "custom_model_config": {"cell_size": 16}})
    algorithm = algorithm.build_algo()
    try:
        network = algorithm.get_policy("shared").model.network
        before = network.memory.lstm.weight_hh_l0.detach().clone()
        assert algorithm.train()["num_env_steps_trained"] == 80
        assert before.shape == (64, 16)
        assert not torch.equal(network.memory.lstm.weight_hh_l0, before)
    finally:
        algorithm.stop()


@pytest.mark.parametrize(
    ("settings", "cells"), [(None, 128), ({"cell_size": 16}, 16), (DefaultModelConfig(lstm_cell_size=8), 8)]
)
def test_stock_ppo_on_the_new_api_stack_trains_the_module(settings, cells, ray_address):
    algorithm = stock_ppo().rl_module(rl_module_spec=RLModuleSpec(BaselineModule, model_config=settings)).build_algo()
    try:
        assert algorithm.get_module("shared").network.memory_shapes == {"memory": (2, cells)}
        before = algorithm.get_module("shared").get_state()
        assert np.isfinite(algorithm.train()["env_runners"]["episode_return_mean"])
        after = algorithm.get_module("shared").get_state()
        assert not any(np.array_equal(after[name], before[name]) for name in before)
    finally:
        algorithm.stop()
