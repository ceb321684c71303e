# TD3 at the settings of the AES-RL authors' code. Expect many hours; see docs/policy-search.md.
halfcheetah-td3-paper:
  run: TD3
  env: HalfCheetah-v5
  stop:
    search/individual_steps: 1e6
  checkpoint_config: {checkpoint_frequency: 5, num_to_keep: 2}
  config:
    num_env_runners: 0
    model_config: {fcnet_hiddens: [256, 256], fcnet_activation: tanh}
    critic_activation: leaky_relu
    critic_layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    n_step: 1
    saturation_penalty: 0
    precision: float32
    gamma: 0.99
    lr: 3e-4
    tau: 0.005
    train_batch_size: 256
    replay_buffer_config: {capacity: 1e6}
    num_steps_sampled_before_learning_starts: 10_000
    critic_update_ratio: 1
    rollout_fragment_length: 1
    exploration_noise: 0.1
    exploration_correlation: 0
    policy_delay: 2
