# Five agents that share their rewards evenly learn to clean the river, in about 3 minutes on one core.
cleanup-sharing:
  run: SocialBaseline
  env: cleanup_env
  stop:
    time_total_s: 180
  config:
    env_config: {num_agents: 5, own_reward_share: 0.2, view: kinds}
    model_config: {conv_filters: [], fcnet_hiddens: [64, 64], fcnet_activation: relu, use_lstm: false, max_seq_len: 32}
    share_parameters: true
    num_envs_per_env_runner: 64
    train_batch_size: 4096
    minibatch_size: 512
    num_epochs: 1
    min_sample_timesteps_per_iteration: 200_000
    lr: 0.001
    lambda: 0.95
    clip_param: 0.2
    clip_rewards: 0.4  # two apples, once shared. Unclipped, the fines drown the apples
    min_advantage_std: 0.5  # or the policy settles on noise while there are no apples, and never finds the river
    kl_coeff: 0
    entropy_coeff: 0.01
    vf_loss_coeff: 0.25
    grad_clip: 0.5
