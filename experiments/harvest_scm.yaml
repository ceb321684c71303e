# Five agents that are paid for influence and curiosity, in Harvest, for 30 minutes on 2 cores.
harvest-scm:
  run: SCM
  env: harvest_env
  stop:
    time_total_s: 1800
  checkpoint_config: {checkpoint_frequency: 10, num_to_keep: 2}
  config:
    env_config: {num_agents: 5}
    num_cpus_for_main_process: 2
    num_envs_per_env_runner: 32
    train_batch_size: 4000
    num_epochs: 3
    lambda: 0.9  # at the published 1, so small a batch is mostly noise
    lr: 0.0012
    entropy_coeff: 0.00223
    moa_loss_weight: 0.091650628
    influence_reward_weight: 2.521
    influence_reward_schedule_steps: [0, 2e4, 2e5, 6e5]  # the published ones, divided by 500
    influence_reward_schedule_weights: [0, 0, 1, 0.5]
    scm_loss_weight: 1.0
    scm_forward_vs_inverse_loss_weight: 0.5
    curiosity_reward_weight: 0.001
