# The published preset. It asks for 7 CPUs and a GPU; see docs/social-dilemmas.md.
harvest-moa-paper:
  run: MOA
  env: harvest_env
  num_samples: 4
  stop:
    timesteps_total: 5e8
  checkpoint_config: {checkpoint_frequency: 100, num_to_keep: 2}
  config:
    env_config: {num_agents: 5}
    num_gpus_per_learner: 1
    precision: float32
    num_env_runners: 6
    num_envs_per_env_runner: 32
    rollout_fragment_length: 1000
    lr_schedule_steps: [0, 2e7]
    lr_schedule_weights: [0.0012, 0.000044]
    entropy_coeff: 0.00223
    moa_loss_weight: 0.091650628
    influence_reward_weight: 2.521
    influence_reward_schedule_steps: [0, 1e7, 1e8, 3e8]
    influence_reward_schedule_weights: [0, 0, 1, 0.5]
