# The published preset. It asks for 7 CPUs and a GPU; see docs/social-dilemmas.md.
harvest-baseline-paper:
  run: SocialBaseline
  env: harvest_env
  num_samples: 5
  stop:
    timesteps_total: 5e8
  checkpoint_config: {checkpoint_frequency: 100, num_to_keep: 2}
  config:
    env_config: {num_agents: 5}
    num_gpus_per_learner: 1
    precision: float32
    num_env_runners: 6
    num_envs_per_env_runner: 16
    rollout_fragment_length: 1000
    lr_schedule_steps: [0, 2e7]
    lr_schedule_weights: [0.00136, 0.000028]
    entropy_coeff: 0.000687
