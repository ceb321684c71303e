# Five selfish agents, each with its own network and paid for influence and curiosity, for 30 minutes on 2 cores.
cleanup-scm:
  run: SCM
  env: cleanup_env
  stop:
    time_total_s: 1800
  checkpoint_config: {checkpoint_frequency: 10, num_to_keep: 2}
  config:
    env_config: {num_agents: 5, view: kinds}
    model_config: {conv_filters: [], fcnet_hiddens: [64, 64], fcnet_activation: relu, use_lstm: false, max_seq_len: 32}
    num_cpus_for_main_process: 2
    num_envs_per_env_runner: 64
    train_batch_size: 8192
    num_epochs: 1
    min_sample_timesteps_per_iteration: 245_760
    num_report_episodes: 10
    lr: 0.001
    lambda: 1.0  # cleaning pays much later, and an agent's value function cannot see the whole river
    entropy_coeff: 0.003  # more drowns the first, faint returns from cleaning
    min_advantage_std: 0.1
    clip_rewards: 2  # unclipped, the fines drown the apples
    clip_param: 0.2
    kl_coeff: 0
    vf_loss_coeff: 0.25
    grad_clip: 0.5
    moa_use_lstm: false
    moa_loss_weight: 0.06663557
    influence_reward_weight: 1.0
    influence_reward_schedule_steps: [0, 2e5, 2e6, 6e6]  # the published ones, divided by 50
    influence_reward_schedule_weights: [0, 0, 1, 0.5]
    scm_loss_weight: 1.0
    scm_forward_vs_inverse_loss_weight: 0.5
    curiosity_reward_weight: 0.001
