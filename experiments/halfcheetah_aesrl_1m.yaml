# The papers' budget of a million env steps, for when steps cost more than updates. It needs one core.
halfcheetah-aesrl-1m:
  run: AES-RL
  env: HalfCheetah-v5
  stop:
    timesteps_total: 960_000  # so that the last iteration ends within the budget
  config:
    critic_update_ratio: 1
    lr: 1.5e-3
    model_config: {fcnet_hiddens: [192, 192]}
    replay_buffer_config: {capacity: 1_000_000}
    num_contest_episodes: 2
