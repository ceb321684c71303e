# MOA in a PettingZoo env whose two agents differ: one knows the goal, and the other can move.
# Needs: pip install 'rllib_evo[mpe]'
speaker-listener-moa:
  run: MOA
  env: mpe2.simple_speaker_listener_v4.parallel_env
  stop:
    timesteps_total: 100_000
  config:
    model_config: {use_lstm: false, vf_share_layers: false, lstm_cell_size: 32}  # the model of others keeps its LSTM
    num_envs_per_env_runner: 40
    num_report_episodes: 100
    train_batch_size: 1000
    num_epochs: 4
    lr: 3e-3
    gamma: 0.9
    lambda: 0.9
    vf_loss_coeff: 0.5
    influence_reward_weight: 0.1
