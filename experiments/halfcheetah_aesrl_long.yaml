# An hour of AES-RL on 2 cores, in the paper's loop, with settings that suit this task and a long run.
halfcheetah-aesrl-long:
  run: AES-RL
  env: HalfCheetah-v5
  stop:
    time_total_s: 3600
  config:
    num_env_runners: 1
    persistent_learner: false
    lr: 1e-3
    replay_recency: 1
    model_config: {fcnet_hiddens: [128, 128]}
    replay_buffer_config: {capacity: 1_000_000}
    # A cheetah cannot fall, so it needs neither a long horizon nor noise that lasts.
    gamma: 0.99
    n_step: 1
    exploration_correlation: 0
