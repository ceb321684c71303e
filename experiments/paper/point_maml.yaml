# The point task with the network and batches of Finn et al. (2017). The outer step is ProMP's, where they used TRPO.
point-maml-paper:
  run: MAML
  env: PointEnv
  stop:
    timesteps_total: 2e7
  config:
    model_config: {fcnet_hiddens: [100, 100], fcnet_activation: relu}
    meta_batch_size: 20
    episodes_per_task: 20
    inner_lr: 0.1
    later_inner_lr_factor: 0.5
    min_sample_timesteps_per_iteration: 1e6
    num_report_episodes: 40
