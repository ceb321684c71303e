# Five agents that share most of their rewards learn to take turns at cleaning the river, in 3 minutes on 2 cores.
cleanup-sharing:
  run: SocialBaseline
  env: cleanup_env
  stop:
    time_total_s: 174  # a run ends at its first result after this
  config:
    env_config:
      num_agents: 5
      view: kinds
      own_reward_share: 0.25  # over the even 0.2, so that whoever cleans has a reason to come and eat
    model_config: {conv_filters: [], fcnet_hiddens: [64, 64], fcnet_activation: relu, use_lstm: false, max_seq_len: 8}
    share_parameters: true
    num_env_runners: 1
    sample_while_learning: true
    num_envs_per_env_runner: 96
    train_batch_size: 6144
    minibatch_size: 256
    num_epochs: 1
    min_sample_timesteps_per_iteration: 122_880
    lr_schedule: [[1.5e6, 0.001], [5e6, 0.0002]]
    lambda: 0.95
    clip_param: 0.2
    clip_rewards: 0.5  # two apples, once shared. Unclipped, the fines drown the apples
    min_advantage_std: 0.5  # or the policy settles on noise while there are no apples, and never finds the river
    kl_coeff: 0
    entropy_coeff: 0.002
    vf_loss_coeff: 0.25
    grad_clip: 0.5
