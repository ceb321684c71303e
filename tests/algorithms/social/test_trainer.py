"""What the social algorithms and A3C promise beyond the shared contract."""

import json
import threading
import warnings

import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.tune.utils import flatten_dict
from support import SOCIAL_PAIRS, own_state, run_python, tiny_config
from toy_envs import Structured
from toy_teams import Meeting

import rllib_evo
from rllib_evo import MOAConfig
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.networks.hardware import threads_for
from rllib_evo.policy.scoring import score
from rllib_evo.registry import ALGORITHMS
from rllib_evo.settings import ConfigError, ConfigNotice
from rllib_evo_command.main import main

CLEANUP = {"env": "cleanup_env", "env_config": {"num_agents": 3, "episode_length": 25, "map": ["PPPAA", "HHRAA"]}}


class Wide(TorchModelV2, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width=5):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        self.layer = torch.nn.Linear(int(np.prod(obs_space.shape)), width)

    def forward(self, input_dict, state, seq_lens):
        return self.layer(input_dict["obs_flat"]).tanh(), state


class Recurrent(Wide):
    def get_initial_state(self):
        return [torch.zeros(1)]


@pytest.fixture(autouse=True)
def users_models(ray_address):
    class Plain(torch.nn.Sequential):
        def __init__(self, space, width):
            super().__init__(torch.nn.Flatten(), torch.nn.Linear(int(np.prod(space.shape)), width))

    class Double(torch.nn.Linear):
        def __init__(self, space):
            super().__init__(3, 3, dtype=torch.float64)

    models = {"wide": Wide, "plain": Plain, "recurrent": Recurrent, "no_module": dict, "double": Double}
    for name, model in models.items():
        ModelCatalog.register_custom_model(name, model)


def test_every_iteration_tells_how_the_world_and_the_models_are_doing(build):
    algorithm = build("SCM/PPO", **CLEANUP)
    result = algorithm.train()
    assert all(np.isfinite(flatten_dict(result)[key]) for key in algorithm.result_keys())
    social, returns = result["social"], result["env_runners"]["agent_episode_returns_mean"]
    assert list(returns) == ["agent-0", "agent-1", "agent-2"]
    assert result["episode_reward_mean"] == pytest.approx(sum(returns.values()))
    assert result["episode_reward_mean"] == pytest.approx(25 * social["efficiency"])
    assert social["influence_reward"] == pytest.approx(0.001 * social["influence"], rel=1e-4)
    assert min(social[key] for key in ("influence", "curiosity", "moa_loss", "scm_forward_loss", "waste_cleaned")) > 0


def test_the_return_is_of_untransformed_rewards(build, tmp_path, capsys):
    def first_result(**options):
        algorithm = build("SocialBaseline/PPO", **CLEANUP | {"env_config": CLEANUP["env_config"] | options}, lr=0)
        result = algorithm.train()
        algorithm.save(tmp_path)
        with pytest.raises(SystemExit):
            main(["evaluate", str(tmp_path), "--json", "--episodes", "2"])
        return result["episode_reward_mean"], json.loads(capsys.readouterr().out)[0]["returns"], result["social"]

    plain, collective = first_result(), first_result(use_collective_reward=True)
    assert plain[:2] == collective[:2]
    assert plain[2]["vf_loss"] < collective[2]["vf_loss"]


@pytest.mark.parametrize("case", SOCIAL_PAIRS[:3])
def test_open_episodes_of_a_grid_world_survive_a_restore(case, build, tmp_path):
    original, restored = build(case, **CLEANUP), build(case, **CLEANUP)
    original.train()
    original.save(tmp_path)
    restored.restore(str(tmp_path))
    for algorithm in (original, restored):
        algorithm.train()
    np.testing.assert_equal(own_state(restored), own_state(original))


@pytest.mark.parametrize("case", SOCIAL_PAIRS[3:6])
def test_schedules_go_on_after_a_restore_with_the_new_weight(case, build, tmp_path):
    schedules = {
        "lr": 1e-4,
        "lr_schedule": [[0, 0.01], [144, 0]],
        "influence_reward_schedule_steps": [0, 36],
        "influence_reward_schedule_weights": [0, 1],
    }
    donor, restored = build(case, **schedules), build(case, **schedules, influence_reward_weight=7)
    assert donor.train()["social"]["lr"] == pytest.approx(0.0075)
    donor.save(tmp_path)
    restored.restore(str(tmp_path))
    social = restored.train()["social"]
    assert (social["lr"], social["influence_reward_weight"]) == pytest.approx((0.005, 7))
    assert social["influence_reward"] == pytest.approx(7 * social["influence"], rel=1e-4)


def test_a_schedule_of_none_clears_an_earlier_one():
    config = rllib_evo.MOAConfig().training(lr_schedule=[[0, 0.1], [5, 0.2]]).training(lr_schedule=None)
    assert (config.lr_schedule_steps, config.lr_schedule_weights) == (None, None)


def test_agents_have_their_own_networks_or_share_one(build, tmp_path):
    apart, shared = build("MOA/PPO"), build("MOA/PPO", share_parameters=True)
    with pytest.raises(ValueError, match="acts for every agent"):
        apart.get_policy("a")
    assert (list(apart.get_weights()), list(shared.get_weights())) == (["a", "b"], ["default_policy"])
    assert not torch.equal(*(apart.get_module(agent).network.policy.weight for agent in "ab"))
    assert shared.train()["timesteps_total"] == apart.train()["timesteps_total"] == 36
    apart.save(tmp_path)
    with pytest.raises(CheckpointError, match="`share_parameters` = False"):
        shared.restore(str(tmp_path))


@pytest.mark.parametrize("choices", [(3, 3), (3, 4)])
def test_each_agent_acts_and_learns_with_the_network_of_its_name(choices, build):
    algorithm = build("SocialBaseline/PPO", env_config={"names": ("z", "a"), "choices": choices})
    weights = algorithm.get_weights()
    weights["z"]["network.policy.bias"][0] = weights["a"]["network.policy.bias"][2] = 100
    algorithm.set_weights(weights)
    algorithm.train()
    of_z, of_a = algorithm.get_state()["rllib_evo"]["episodes"]["actions"]
    assert (set(of_z.flat), set(of_a.flat)) == ({0}, {2})
    assert [algorithm.get_weights()[name]["network.policy.bias"].argmax() for name in "za"] == [0, 2]


def test_a_model_of_others_without_a_memory_trains_and_is_not_mistaken_for_one_with(build, tmp_path):
    algorithm = build("SCM/PPO", moa_use_lstm=False)
    assert algorithm.train()["social"]["influence"] > 0
    default = build("SCM/PPO")
    with pytest.raises(CheckpointError, match="`moa_use_lstm` = True"):
        algorithm.restore_from_path(default.save_to_path(tmp_path / "with"))
    default.restore_from_path(algorithm.save_to_path(tmp_path / "without"))
    assert default.config.moa_use_lstm is False
    assert default.train()["social"]["influence"] > 0


@pytest.mark.parametrize("env", ["toy_teams.Meeting", "toy_teams.RLlibMeeting"])
@pytest.mark.parametrize("names", [(0, 1), ("red/1", "red:1")])
def test_users_agents_may_come_and_go_under_any_name(env, names, build, tmp_path):
    options = {"names": names, "joins_at": 1, "leaves_at": 4, "choices": (3, 4)}
    algorithm = build("SCM/IMPALA", env=env, env_config=options, influence_agents=[names[0]])
    runners = algorithm.train()["env_runners"]
    assert (runners["episode_len_mean"], runners["info_final"]) == (7, {"time": 5.5})
    algorithm.save(tmp_path)
    observations, _ = Meeting(**options).reset(seed=0)
    assert list(rllib_evo.load_policy(tmp_path).act(observations)) == [names[0]]


def test_a_policy_acts_on_one_thread_and_gives_the_others_back(build):
    policy, threads = build("MOA/PPO").get_policy(), set()
    record = torch.nn.modules.module.register_module_forward_hook(lambda *_: threads.add(torch.get_num_threads()))
    with record, threads_for(2):
        policy.act({"a": np.zeros(4, np.float32)})
        assert (threads, torch.get_num_threads()) == ({1}, 2)


def test_the_loaded_policy_keeps_a_memory_for_each_agent(build, tmp_path):
    algorithm = build("MOA/PPO", model_config={"lstm_cell_size": 32})
    algorithm.train()
    algorithm.save(tmp_path)
    policy, rng = rllib_evo.load_policy(tmp_path), np.random.default_rng(0)
    seen = {agent: torch.tensor(rng.normal(size=(40, 4)), dtype=torch.float32) for agent in "ab"}
    for _ in range(2):
        policy.reset()
        actions = [policy.act({agent: seen[agent][t] for agent in "ab"}, greedy=True) for t in range(40)]
        for agent in "ab":
            batch = {"obs": seen[agent][None], "state_in": {"memory": torch.zeros(1, 2, 32)}}
            logits = algorithm.get_module(agent).forward_inference(batch)["action_dist_inputs"][0]
            assert [each[agent] for each in actions] == logits.argmax(-1).tolist()
    with pytest.raises(ValueError, match="a dict of observations by agent"):
        policy.act(seen["a"][0])
    with pytest.raises(ValueError, match="has a memory"):
        algorithm.compute_single_action({"a": seen["a"][0]})


def test_a3c_takes_structured_observations_and_any_box(build):
    algorithm = build("A3C", env=Structured)
    assert algorithm.train()["episode_reward_mean"] > 0  # the env checks every action
    observation, _ = Structured().reset(seed=0)
    assert Structured.action_space.contains(algorithm.compute_single_action(observation))


@pytest.mark.parametrize(("name", "section"), [("wide", "custom_model_config"), ("plain", "custom_options")])
@pytest.mark.parametrize("case", ["MOA/PPO", "SCM/A3C"])
def test_a_users_encoder_is_trained_and_saved(case, name, section, build, tmp_path):
    algorithm = build(case, **CLEANUP, model={"custom_model": name, section: {"width": 11, "moa_loss_weight": 2}})

    def encoder_weight():
        return next(algorithm.get_module("agent-0").network.encoder.parameters()).detach().clone()

    before = encoder_weight()
    algorithm.train()
    assert (before.shape, algorithm.config.moa_loss_weight) == ((11, 675), 2)
    assert not torch.equal(encoder_weight(), before)
    algorithm.save(tmp_path)
    observations, _ = rllib_evo.parallel_env("cleanup", **CLEANUP["env_config"]).reset(seed=0)
    assert rllib_evo.load_policy(tmp_path).act(observations) == algorithm.get_policy().act(observations)


def test_an_encoder_gets_its_own_sizes_in_the_way_that_it_asks_for(build):
    class Classic(Wide):
        def __init__(self, obs_space, action_space, num_outputs, model_config, name):
            width = model_config["custom_model_config"]["cell_size"] + model_config["fcnet_hiddens"][0]
            super().__init__(obs_space, action_space, num_outputs, model_config, name, width)

    algorithm = build("MOA/PPO", model={"custom_model": Classic, "custom_model_config": {"cell_size": 3}})
    network = algorithm.get_module("a").network
    assert (network.num_features, network.memory_shapes["memory"][1]) == (3 + 8, 8)


@pytest.mark.slow
def test_an_encoder_in_the_users_own_file_reaches_a_runner_and_a_later_process(build, tmp_path, monkeypatch):
    (tmp_path / "my_encoder.py").write_text(
        "import torch\nclass Mine(torch.nn.Linear):\n    def __init__(self, space):\n        super().__init__(4, 9)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    algorithm = build("MOA/PPO", model={"custom_model": "my_encoder.Mine"}, num_env_runners=1)
    algorithm.train()
    algorithm.save_to_path(tmp_path / "saved")
    finished = run_python("-m", "rllib_evo", "evaluate", tmp_path / "saved", "--json", "--episodes", 2)
    assert json.loads(finished.stdout)[0]["lengths"] == [7, 7], finished.stderr


def test_nan_episodes_are_counted_and_an_env_of_nothing_else_is_refused(build):
    result = build("MOA/PPO", env_config={"poisoned_share": 0.4}).train()
    assert result["env_runners"]["num_invalid_episodes_lifetime"] > 0
    assert np.isfinite([result["episode_reward_mean"], result["social"]["grad_norm"]]).all()
    with pytest.raises(FloatingPointError, match="all met a NaN"):
        build("MOA/A3C", env_config={"poisoned_share": 1}, min_sample_timesteps_per_iteration=1000).train()


def test_a_config_of_the_papers_code_is_understood():
    given = {
        "num_workers": 6,
        "num_envs_per_worker": 32,
        "algorithm": "PPO",
        "num_sgd_iter": 3,
        "ppo_sgd_minibatch_size": 24_000,
        "lambda": 0.9,
        "model": {
            "custom_model": "moa_lstm",
            "use_lstm": False,
            "conv_filters": [[6, [3, 3], 1]],
            "custom_options": {"cell_size": 64, "num_other_agents": 4, "influence_reward_schedule_steps": None},
        },
    }
    with pytest.warns(ConfigNotice, match="num_other_agents` has no effect"):
        config = MOAConfig().update_from_dict(given)
    config.validate()
    assert (config.steps_per_batch, config.num_minibatches, config.num_epochs, config.lambda_) == (192_000, 8, 3, 0.9)
    settings = config.model_settings(Meeting().observation_space("a"), Meeting().action_space("a"))
    assert (settings["use_lstm"], settings["lstm_cell_size"]) == (True, 64)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({"train_batch_size": 100}, 100), ({"train_batch_size": 100, "rollout_fragment_length": 15}, 120)],
)
def test_a_batch_is_rounded_up_to_whole_fragments(settings, steps, build):
    assert build("MOA/PPO", **{"rollout_fragment_length": "auto"} | settings).train()["timesteps_total"] == steps


def test_minibatches_keep_their_size_when_the_batch_is_rounded_up():
    config = MOAConfig().training(rollout_fragment_length=60, train_batch_size=120, minibatch_size=60)
    assert (config.steps_per_batch, config.num_minibatches) == (480, 8)


def test_rllibs_model_dataclass_is_taken_as_it_stands():
    config = tiny_config("MOA/PPO").rl_module(model_config=DefaultModelConfig(use_lstm=True, lstm_cell_size=12))
    config.validate()
    assert (config.model_config["lstm_cell_size"], config.model_config["conv_filters"]) == (12, [(6, (3, 3), 1)])


def test_bfloat16_needs_no_dense_layer_before_the_memory(build):
    result = build("SCM/PPO", precision="bfloat16", model_config={"fcnet_hiddens": []}).train()
    assert result["social"]["grad_norm"] > 0


def test_an_untrained_model_of_others_looks_untrained_however_few_it_sees(build):
    world = {"num_agents": 5, "episode_length": 25}
    social = build("MOA/PPO", env="harvest_env", env_config=world, lr=0).train()["social"]
    assert social["moa_cross_entropy"] == pytest.approx(np.log(8), abs=0.15)
    assert social["moa_loss"] < 1.5


def test_a_minibatch_may_be_as_large_as_the_automatic_batch():
    request = ALGORITHMS["MOA"].default_resource_request({"env": "cleanup_env", "minibatch_size": 8000})
    assert request.required_resources == {"CPU": 1}


def test_two_cpus_learn_the_same_as_one(build):
    one, two = (build("SCM/PPO", num_cpus_for_main_process=cpus, precision="float32", **CLEANUP) for cpus in (1, 2))
    assert one.train()["social"] == pytest.approx(two.train()["social"], rel=1e-3, abs=1e-6)
    torch.testing.assert_close(one.get_weights(), two.get_weights(), rtol=1e-3, atol=1e-4)


def test_a_users_encoder_is_never_called_from_several_threads(build):
    threads = set()
    algorithm = build("SCM/PPO", num_cpus_for_main_process=2, model={"custom_model": FullyConnectedNetwork})
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: threads.add(threading.get_ident())):
        algorithm.train()
    assert threads == {threading.get_ident()}


class Returning(Meeting):
    """`b` leaves after 2 steps, and is back after 4."""

    def step(self, actions):
        self.leaves_at, self.joins_at = 2, 4
        return super().step(actions)

    def reset(self, seed=None, options=None):
        self.joins_at = 0
        return super().reset(seed)


def test_an_agent_that_comes_back_is_scored_with_a_blank_memory_as_it_was_trained(build):
    policy, blank = build("SocialBaseline/PPO").get_policy(), []
    policy.networks["b"].register_forward_pre_hook(lambda _, given: blank.append(not given[1].any()))
    score(Returning(), policy, seed=0)
    assert blank == [True, False, True, False, False]


def test_a_setting_of_another_rule_draws_a_notice():
    with pytest.warns(ConfigNotice, match="`num_epochs` has no effect: `rl_algorithm` is A3C"):
        tiny_config("MOA/A3C", num_epochs=3).validate()
    with warnings.catch_warnings(action="error", category=ConfigNotice):
        tiny_config("MOA/PPO", num_epochs=3).validate()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rl_algorithm": "DQN"}, "'PPO', 'A3C' or 'IMPALA'"),
        ({"env": "switch_env"}, "one agent"),
        ({"env_config": {"num_agents": 11}}, "10 spawn cells"),
        ({"num_agents": 5}, "belongs in `env_config`"),
        ({"multiagent": {"policies": {}}}, "share_parameters"),
        ({"model": {"custom_model": "moa_lstn"}}, "Did you mean `moa_lstm`"),
        ({"model": {"custom_model": "baseline_lstm"}}, "MOA trains `moa_lstm`, not `baseline_lstm`"),
        ({"model": {"custom_model": "recurrent"}}, "`recurrent` cannot encode.*feed-forward"),
        ({"model": {"custom_model": "no_module"}}, "not a torch module"),
        ({"model": {"custom_model": "double"}}, "`weight` is torch.float64"),
        ({"model": {"custom_model_config": {"moa_los_weight": 1}}}, "Did you mean `moa_loss_weight`"),
        ({"model": {"custom_options": {"moa_loss_weight": 2}}, "moa_loss_weight": 3}, "the same setting"),
        ({"model": {"conv_filters": [[6, 20, 1]]}}, "`conv_filters` cannot encode"),
        ({"influence_reward_weight": -1}, "greater than or equal to 0"),
        ({"influence_agents": ["agent-2"]}, "names `agent-2`, but the agents are agent-0, agent-1"),
        ({"lr_schedule_steps": [0, 5], "lr_schedule_weights": [1]}, "has 2 entries"),
        ({"lr_schedule": [[5, 0.1], [5, 0.2]]}, "must rise"),
        ({"lr_schedule": [[0, 0.1]], "lr_schedule_steps": [0]}, "not both"),
        ({"lr": [[0, 0.1], [5, 0.2]]}, "as `lr_schedule`"),
        ({"env": "cleanup"}, "Did you mean `cleanup_env`"),
        ({"model": {"custom_model": "no_such_file.Encoder"}}, "Cannot import `no_such_file`"),
        ({"rollout_fragment_length": 1}, "fragments need at least 2"),
        ({"minibatch_size": 9000}, "larger than the batch"),
        ({"env": "toy_teams.Meeting", "env_config": {"choices": (3, 4)}, "share_parameters": ["*"]}, "spaces differ"),
        ({"env": "toy_spaces.in_turns", "env_config": {"convertible": False}}, "`several` take turns"),
        ({"env": "mpe2.simple_spread_v4.parallel_env", "env_config": {"continuous_actions": True}}, "Discrete"),
    ],
)
def test_bad_input_is_refused_before_any_actor_starts(settings, message):
    with pytest.raises(ConfigError, match=message):
        ALGORITHMS["MOA"].default_resource_request({"env": "cleanup_env", **settings})
