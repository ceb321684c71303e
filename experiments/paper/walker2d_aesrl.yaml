# AES-RL at the settings of the AES-RL authors' code. Expect many hours; see docs/policy-search.md.
walker2d-aesrl-paper:
  run: AES-RL
  env: Walker2d-v5
  stop:
    search/individual_steps: 1e6
  checkpoint_config: {checkpoint_frequency: 5, num_to_keep: 2}
  config:
    num_env_runners: 5
    model_config: {fcnet_hiddens: [400, 300], fcnet_activation: tanh}
    critic_activation: leaky_relu
    persistent_learner: false
    replay_recency: 1
    critic_layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    n_step: 1
    exploration_noise: 0
    exploration_correlation: 0
    saturation_penalty: 0
    precision: float32
    gamma: 0.99
    lr: 1e-3
    tau: 0.005
    train_batch_size: 256
    replay_buffer_config: {capacity: 2e5}
    num_steps_sampled_before_learning_starts: 10_000
    critic_update_ratio: 1
    actor_update_ratio: 1
    initial_variance: 1e-3
    gradient_share: 0.5
    critic_updates_per_snapshot: 1000
    num_mean_episodes: 5
    pair_mean_episodes: false
    replay_mean_episodes: false
    variance_floor: 1e-5
    mean_rule: baseline-relative
    variance_rule: adaptive
    return_scale: 800
