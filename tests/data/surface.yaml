# What programs may rely on, by kind and by owners. `python tests/surface.py` adds to it.
attribute:
  Policy: [action_space, has_memory, observation_space]
  TrainingError: [outcomes]
  adapt: [policy, returns]
  run: [checkpoint, config, error, is_finished, label, path, result]
command:
  rllib: [evaluate, experiments, export, list, report, train]
config key:
  (1+1)-ES: [target_success_rate, variance_factor]
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES IDAPT MAML MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    action_space, callbacks_class, callbacks_on_algorithm_init, callbacks_on_checkpoint_loaded, callbacks_on_env_runners_recreated,
    callbacks_on_environment_created, callbacks_on_episode_created, callbacks_on_episode_end, callbacks_on_episode_start,
    callbacks_on_episode_step, callbacks_on_evaluate_end, callbacks_on_evaluate_start, callbacks_on_train_result,
    custom_evaluation_function, custom_resources_for_main_process, custom_resources_per_env_runner, custom_resources_per_learner,
    env, env_config, env_runner_restore_timeout_s, env_wrappers, evaluation_config, evaluation_duration, evaluation_duration_unit,
    evaluation_duration_unit=episodes, evaluation_duration_unit=timesteps, evaluation_interval, evaluation_num_env_runners,
    evaluation_parallel_to_training, evaluation_sample_timeout_s, ignore_env_runner_failures, in_evaluation, log_level,
    log_level=DEBUG, log_level=ERROR, log_level=INFO, log_level=WARN, log_level=WARNING, log_sys_usage, lr, max_episode_steps,
    max_num_env_runner_restarts, min_sample_timesteps_per_iteration, min_time_s_per_iteration, model_config.custom_model,
    model_config.custom_model_config, model_config.fcnet_activation, model_config.fcnet_activation=elu, model_config.fcnet_activation=leaky_relu,
    model_config.fcnet_activation=relu, model_config.fcnet_activation=tanh, model_config.fcnet_hiddens, model_config.frame_stack,
    num_consecutive_env_runner_failures_tolerance, num_cpus_for_main_process, num_cpus_per_env_runner, num_cpus_per_learner,
    num_cpus_per_learner=auto, num_env_runners, num_gpus_per_env_runner, num_gpus_per_learner, num_gpus_per_trial,
    num_learners, num_ranking_episodes, num_report_episodes, observation_space, placement_strategy, placement_strategy=PACK,
    placement_strategy=SPREAD, placement_strategy=STRICT_PACK, placement_strategy=STRICT_SPREAD, restart_failed_env_runners,
    sample_timeout_s, seed]
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES IDAPT MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    precision, precision=auto, precision=bfloat16, precision=float32]
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES IDAPT MOA P-CEM-RL SCM SocialBaseline TD3: [
    num_envs_per_env_runner]
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES MAML MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    model_config.conv_filters, model_config.lstm_cell_size, model_config.max_seq_len, model_config.use_lstm]
  (1+1)-ES A3C ACEM-RL AES-RL BaselinePPO BaselineSAC CEM-RL ERL IDAPT MAML MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    gamma]
  (1+1)-ES ACEM-RL AES-RL: [population_control_gain]
  (1+1)-ES ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES IDAPT MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    train_batch_size]
  (1+1)-ES ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES MAML MERL P-CEM-RL TD3: [normalize_observations]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES IDAPT P-CEM-RL TD3: [num_envs_per_env_runner=auto]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES MAML MERL P-CEM-RL TD3: [model_config.conv_filters=auto]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES MERL P-CEM-RL TD3: [exploration_noise]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES P-CEM-RL TD3: [exploration_correlation]
  (1+1)-ES ACEM-RL AES-RL BaselinePPO BaselineSAC CEM-RL ERL P-CEM-RL TD3: [normalize_rewards]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL IDAPT MERL P-CEM-RL TD3: [critic_update_ratio, replay_buffer_config.capacity,
    tau]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL IDAPT P-CEM-RL TD3: [num_steps_sampled_before_learning_starts]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL MERL P-CEM-RL TD3: [actor_lr, critic_activation, critic_activation=elu,
    critic_activation=leaky_relu, critic_activation=relu, critic_activation=tanh, critic_layer_norm, critic_lr,
    saturation_penalty, target_noise, target_noise_clip]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL P-CEM-RL TD3: [critic_hiddens, critic_update_ratio=auto, model_config.fcnet_hiddens=auto,
    n_step, n_step=auto, replay_recency]
  (1+1)-ES ACEM-RL AES-RL CEM-RL ERL P-CEM-RL: [gradient_share, gradient_share=auto, max_critic_lag]
  (1+1)-ES ACEM-RL AES-RL CEM-RL P-CEM-RL: [actor_update_ratio, critic_updates_per_snapshot, initial_variance]
  (1+1)-ES AES-RL: [num_mean_episodes, pair_mean_episodes, replay_mean_episodes, variance_floor]
  A3C BaselinePPO BaselineSAC MAML MOA SCM SocialBaseline TD3: [rollout_fragment_length]
  A3C BaselinePPO IDAPT MAML MOA SCM SocialBaseline: [entropy_coeff, lambda_]
  A3C BaselinePPO MAML MOA SCM SocialBaseline: [grad_clip, model_config.vf_share_layers, rollout_fragment_length=auto,
    vf_loss_coeff]
  A3C BaselinePPO MERL MOA SCM SocialBaseline: [share_parameters]
  A3C BaselinePPO MOA SCM SocialBaseline: [clip_rewards, lr_schedule_steps, lr_schedule_weights, mechanisms, vf_loss_coeff=auto]
  ACEM-RL ARS CEM-RL ERL ES MERL P-CEM-RL: [population_size]
  ACEM-RL CEM-RL P-CEM-RL: [extra_variance_decay, final_extra_variance, initial_extra_variance]
  AES-RL: [mean_lr, mean_rule, mean_rule=baseline-absolute, mean_rule=baseline-relative, mean_rule=fixed-linear,
    mean_rule=fixed-sigmoid, negative_step_ratio, num_pairs, output_noise, return_baseline, return_scale, variance_rule,
    variance_rule=adaptive, variance_rule=fixed, variance_window]
  AES-RL BaselineSAC CEM-RL ERL: [critic_batch_norm]
  AES-RL BaselineSAC CEM-RL ERL IDAPT MERL TD3: [policy_delay]
  AES-RL CEM-RL: [persistent_learner]
  AES-RL CEM-RL ERL: [decompose_returns, learner_pull, scout_share]
  AES-RL CEM-RL ERL MERL: [num_contest_episodes]
  ARS ERL MERL: [num_elites]
  ARS ES: [survival_bonus]
  ARS ES MERL: [weight_noise]
  BaselinePPO: [central_critic]
  BaselinePPO IDAPT MAML MOA SCM SocialBaseline: [clip_param]
  BaselinePPO IDAPT MOA SCM SocialBaseline: [minibatch_size, num_epochs]
  BaselinePPO MAML: [initial_log_std]
  BaselinePPO MAML MOA SCM SocialBaseline: [kl_coeff, kl_target, vf_clip_param]
  BaselinePPO MOA SCM SocialBaseline: [min_advantage_std, sample_while_learning]
  CEM-RL P-CEM-RL: [importance_mixing, mirrored_sampling]
  ERL MERL: [crossover_prob, mutation_prob]
  ES: [weight_decay]
  IDAPT: [action_noise, alpha_lr, baseline, baseline=action_noise, baseline=narrow_randomisation, baseline=no_transfer,
    baseline=oracle, baseline=wide_randomisation, dynamics.calibration_steps, dynamics.discriminator_batches, dynamics.discriminator_batches=one_pass,
    dynamics.discriminator_entropy_coeff, dynamics.discriminator_hiddens, dynamics.discriminator_lr, dynamics.discriminator_weight_decay,
    dynamics.form, dynamics.form=direct, dynamics.form=residual, dynamics.gamma, dynamics.hiddens, dynamics.iterations,
    dynamics.keeps_best, dynamics.log_std, dynamics.log_std=output, dynamics.lr, dynamics.method, dynamics.method=adversarial,
    dynamics.method=auto, dynamics.method=regression, dynamics.minibatch_size, dynamics.penalty_coeff, dynamics.penalty_slope,
    dynamics.preset, dynamics.preset=auto, dynamics.preset=original, dynamics.preset=stable, dynamics.reach, dynamics.reward,
    dynamics.reward=log_sigmoid, dynamics.reward=logit, dynamics.samples_after_grounding, dynamics.sees_change,
    dynamics.strength, dynamics.target_rounds, dynamics.target_rounds=all, dynamics.target_rounds=latest, dynamics.train_batch_size,
    held_out_share, initial_alpha, initial_steps, mode, mode=auto, mode=both, mode=dynamics, mode=visual, model_config.conv_width,
    model_config.crop, model_config.feature_size, num_target_episodes, rounds, save_demos, source_data, steps_per_round,
    target_data, target_env, target_env_config, target_steps_per_round, tuned_learner, video_captions, video_interval,
    visual.attempts, visual.block_kernel, visual.blocks, visual.cycle_coeff, visual.discriminator_downsamplings,
    visual.discriminator_lr, visual.discriminator_width, visual.downsamplings, visual.estimator_batch_size, visual.estimator_lr,
    visual.finetuning_epochs, visual.finetuning_lr_factor, visual.generator_lr, visual.instance_norm, visual.method,
    visual.method=cyclegan, visual.method=matching, visual.outer_kernel, visual.pretraining_epochs, visual.pretraining_steps,
    visual.state_coeff, visual.tolerance, visual.train_batch_size, visual.width]
  IDAPT MERL: [rl_algorithm=SAC]
  IDAPT MERL MOA SCM SocialBaseline: [rl_algorithm]
  IDAPT MOA SCM SocialBaseline: [rl_algorithm=PPO]
  MAML: [context_size, earlier_steps_weight, episodes_per_task, inner_adaptation_steps, inner_grad_clip, inner_lambda,
    inner_loss, inner_loss=log_likelihood, inner_loss=ratio, inner_lr, later_inner_lr_factor, learn_inner_lr, lr_schedule,
    maml_optimizer_steps, max_kl, meta_batch_size, meta_gradient, meta_gradient=first_order, meta_gradient=frozen,
    meta_gradient=second_order, model_config.free_log_std, num_tasks, outer_algorithm, outer_algorithm=PPO, outer_algorithm=TRPO,
    standardize_advantages, test_tasks, use_meta_env, value_function, value_function=learned, value_function=linear]
  MERL: [actualize, alpha, credit, credit=leniency, credit=mean, credit=min, episodes_per_team, episodes_per_team=auto,
    experience_filter, extinction_magnitude, extinction_prob, frames, generations_per_iteration, kaiming_init, lineage_depth,
    migration, mirrored_search, mirrored_search=auto, mutation_noise, mutation_noise=gaussian, mutation_noise=laplace,
    mutation_noise=uniform, num_anchors, num_anchors=auto, num_blends, num_blends=auto, num_contest_episodes=auto,
    num_elites=auto, num_learner_episodes, population_size=auto, prioritization, reward_scaling, reward_scaling=auto,
    rl_algorithm=DDPG, rl_algorithm=MADDPG, rl_algorithm=MATD3, rl_algorithm=TD3, scheme, scheme=multipoint, scheme=standard,
    search_lr, share_parameters=trunk, target_update_interval, team_reward_fn, teams_per_individual, weight_clamp]
  MOA SCM: [influence_agents, influence_divergence_measure, influence_divergence_measure=jsd, influence_divergence_measure=kl,
    influence_only_when_visible, influence_reward_clip, influence_reward_schedule_steps, influence_reward_schedule_weights,
    influence_reward_weight, moa_loss_weight, moa_use_lstm, train_moa_only_when_visible]
  MOA SCM SocialBaseline: [rl_algorithm=A3C, rl_algorithm=IMPALA, vtrace_clip_pg_rho_threshold, vtrace_clip_rho_threshold]
  P-CEM-RL: [parallel_critic]
  SCM: [curiosity_reward_clip, curiosity_reward_schedule_steps, curiosity_reward_schedule_weights, curiosity_reward_weight,
    scm_forward_vs_inverse_loss_weight, scm_loss_weight]
env option:
  MuJoCoVariant: [action_repeat, base, base_config, look.camera.aim_at, look.camera.name, look.camera.position,
    look.camera.xyaxes, look.floor, look.floor.colour, look.floor.pattern, look.floor.pattern=checker, look.floor.pattern=flat,
    look.floor.pattern=gradient, look.floor.pattern=noise, look.floor.pattern=stars, look.floor.reflectance, look.floor.scale,
    look.floor.second_colour, look.free_camera, look.free_camera.azimuth, look.free_camera.distance, look.free_camera.elevation,
    look.free_camera.lookat, look.geoms, look.geoms.colour, look.headlight, look.headlight.ambient, look.headlight.diffuse,
    look.headlight.specular, look.headlight.tint, look.light, look.light.ambient, look.light.diffuse, look.light.direction,
    look.light.kind, look.light.kind=directional, look.light.kind=spot, look.light.position, look.light.shadow,
    look.light.specular, look.light.tint, look.sky, look.sky.colour, look.sky.pattern, look.sky.pattern=checker,
    look.sky.pattern=flat, look.sky.pattern=gradient, look.sky.pattern=noise, look.sky.pattern=stars, look.sky.second_colour,
    physics.actuators, physics.actuators.gear, physics.bodies, physics.bodies.mass, physics.geoms, physics.geoms.friction,
    physics.gravity, physics.joints, physics.joints.armature, physics.joints.damping, physics.joints.stiffness,
    physics.timestep, quality, quality=cheap, quality=full, ranges, ranges=look, ranges=narrow, ranges=physics,
    ranges=wide]
  MuJoCoVariant PointEnv PointReach cleanup_env harvest_env rover_env switch_env: [render_mode]
  MuJoCoVariant PointReach: [action_bias, action_noise, look, look.camera, look.camera.turn, observation_noise,
    physics, pixels, randomise, randomise=narrow, randomise=wide]
  MuJoCoVariant PointReach cleanup_env harvest_env rover_env switch_env: [render_mode=rgb_array]
  PointEnv: [goal_distances]
  PointReach: [look.background, look.camera.shift, look.camera.tilt, look.camera.zoom, look.goal, look.point, physics.rotation]
  cleanup_env: [cleaning_price, waste_probability]
  cleanup_env harvest_env rover_env switch_env: [episode_length, num_agents]
  cleanup_env harvest_env switch_env: [alpha, beta, draw_beams, inequity_averse_reward, inequity_trace_decay, map,
    own_reward_share, return_agent_actions, spawning, svo_angle, svo_trace_decay, svo_weight, use_collective_reward,
    view, view=colours, view=kinds, view_radius]
  harvest_env: [regrowth_neighbours, regrowth_neighbours=12, regrowth_neighbours=8]
  rover_env: [coupling, field_size, num_pois, poi_positions, radius, reward, reward=global, reward=local, reward=mixed,
    reward=summed, rover_positions, sensor, sensor=closest, sensor=density, start_area, start_area=field, start_area=middle]
  switch_env: [num_agents=1, num_switches]
file key:
  experiment: [callbacks, callbacks.type=aim, callbacks.type=comet, callbacks.type=csv, callbacks.type=json, callbacks.type=mlflow,
    callbacks.type=tensorboard, callbacks.type=wandb, checkpoint_config.checkpoint_at_end, checkpoint_config.checkpoint_frequency,
    checkpoint_config.checkpoint_score_attribute, checkpoint_config.checkpoint_score_order, checkpoint_config.num_to_keep,
    config, env, max_failures, metric, mode, name, num_samples, restore, run, scheduler, scheduler.type=asha, scheduler.type=fifo,
    scheduler.type=hyperband, scheduler.type=median_stopping_rule, scheduler.type=pbt, search_alg, stop, storage_path,
    store_diff, timezone]
flag:
  evaluate: [--env-config, --episodes, --greedy, --json, --save, --schelling, --seat, --seed, --steps, --video]
  evaluate export: [--adapt-steps, --latest, --task]
  evaluate export report train: [--metric, --mode]
  evaluate train: [--env, --run]
  export report: [--out]
  report: [--figures, --title]
  train: [--checkpoint-freq, --config, --config-file, --debug, --dry-run, --experiment-name, --keep-checkpoints-num,
    --max-failures, --num-samples, --queue-trials, --ray-address, --ray-num-cpus, --ray-num-gpus, --restore, --resume,
    --scheduler, --scheduler-config, --search-alg, --set, --stop, --storage-path, --store-diff]
info key:
  cleanup_env harvest_env: [apples_eaten, clean_beams, efficiency, equality, fire_beams, hits, peace, sustainability,
    waste_cleaned]
  switch_env: [is_success, switches_on_at_termination, timestep_first_switch_pull, timestep_last_switch_pull, total_pulled_off,
    total_pulled_on, total_successes]
name:
  rllib_evo: [A3CConfig, ACEMRLConfig, AESRLConfig, ARSConfig, BaselineModule, BaselinePPOConfig, BaselineSACConfig,
    CEMRLConfig, ERLConfig, ESConfig, IDAPTConfig, MAMLConfig, MAMLModule, MERLConfig, MOAConfig, MOAModule, OnePlusOneESConfig,
    PCEMRLConfig, Policy, SCMConfig, SCMModule, SocialBaselineConfig, TD3Config, TrainingError, export_policy, load_policy,
    parallel_env, pbt, run, save_policy]
older config key:
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES IDAPT MAML MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    _disable_action_flattening, _disable_execution_plan_api, _disable_preprocessor_api, _enable_learner_api, _enable_new_api_stack,
    _enable_rl_module_api, _fake_gpus, _use_trajectory_view_api, always_attach_evaluation_results, auto_wrap_old_gym_envs,
    batch_mode, batch_size, callbacks, callbacks_on_learn_on_batch, callbacks_on_postprocess_trajectory, callbacks_on_sample_end,
    clip_actions, collect_metrics_timeout, compress_observations, create_env_on_driver, create_env_on_local_worker,
    custom_eval_function, custom_resources_per_worker, delay_between_env_runner_restarts_s, disable_env_checking,
    eager, eager_max_retraces, eager_tracing, enable_async_evaluation, enable_connectors, enable_env_runner_and_connector_v2,
    enable_rl_module_and_learner, env_wrapper, evaluation_num_episodes, evaluation_num_workers, explore, framework,
    framework_str, horizon, ignore_worker_failures, local_tf_session_args, max_num_worker_restarts, max_requests_in_flight_per_env_runner,
    metrics_num_episodes_for_smoothing, metrics_smoothing_episodes, min_iter_time_s, min_sample_timesteps_per_reporting,
    min_time_s_per_reporting, model.custom_model, model.custom_model_config, model.fcnet_activation, model.fcnet_hiddens,
    model.frame_stack, monitor, no_done_at_end, normalize_actions, num_consecutive_worker_failures_tolerance, num_cpus_for_driver,
    num_cpus_for_local_worker, num_cpus_per_learner_worker, num_cpus_per_worker, num_envs_per_worker, num_gpus,
    num_gpus_per_learner_worker, num_gpus_per_worker, num_learner_workers, num_rollout_workers, num_workers, preprocessor_pref,
    record_env, recreate_failed_workers, render_env, sample_async, sample_batch_size, soft_horizon, synchronize_filters,
    tf_session_args, timesteps_per_iteration, train_batch_size_per_learner, use_exec_api, use_pytorch, worker_restore_timeout_s,
    wrappers]
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES MAML MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    model.conv_filters, model.lstm_cell_size, model.max_seq_len, model.use_lstm]
  (1+1)-ES ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES MAML MERL P-CEM-RL TD3: [observation_filter]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES IDAPT MAML MERL P-CEM-RL TD3: [clip_rewards]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES P-CEM-RL TD3: [actor_hidden_activation, actor_hiddens]
  (1+1)-ES ACEM-RL AES-RL ARS CEM-RL ERL ES IDAPT MERL P-CEM-RL: [rollout_fragment_length]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL IDAPT MERL P-CEM-RL TD3: [buffer_size]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL IDAPT P-CEM-RL TD3: [learning_starts]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL P-CEM-RL TD3: [critic_hidden_activation, num_actor_worker, replay_buffer_config.learning_starts,
    replay_buffer_config.min_size_for_sampling, replay_buffer_config.num_steps_sampled_before_learning_starts]
  A3C BaselinePPO: [rl_algorithm]
  A3C BaselinePPO IDAPT MAML MOA SCM SocialBaseline: [lambda]
  A3C BaselinePPO MAML MOA SCM SocialBaseline: [entropy_coeff_schedule, model.vf_share_layers, use_critic, use_gae,
    vf_share_layers]
  A3C BaselinePPO MOA SCM SocialBaseline: [custom_model_config.cell_size, custom_model_config.conv_filters, custom_model_config.fcnet_activation,
    custom_model_config.fcnet_hiddens, custom_model_config.lstm_cell_size, custom_model_config.num_other_agents,
    custom_model_config.return_agent_actions, custom_model_config.use_lstm, custom_model_config.vf_share_layers]
  A3C MAML: [train_batch_size]
  ARS: [num_rollouts, rollouts_used, sgd_stepsize]
  ARS ES: [action_noise_std, eval_prob, gamma, noise_size, noise_stdev, offset, report_length, return_proc_mode,
    tf_single_threaded]
  BaselinePPO IDAPT MAML MOA SCM SocialBaseline: [num_sgd_iter, sgd_minibatch_size]
  BaselinePPO MOA SCM SocialBaseline: [algorithm, ppo_sgd_minibatch_size]
  ES: [episodes_per_batch, l2_coeff, stepsize, timesteps_per_batch]
  IDAPT: [source_env, source_env_config]
  MAML: [baseline, minibatch_size, model.free_log_std, num_inner_updates, outer_lr, precision, random_seed]
  MAML MERL: [num_envs_per_env_runner]
  MERL: [action_dim, action_loss, algo, alz, ccea_reduction, cmd_vel, evals, filter_c, gradperstep, hidden_size,
    init_w, mut_distribution, n_agents, n_envs, num_test, policy_noise, policy_noise_clip, policy_ups_freq, popsize,
    pr, ps, rollsize, savetag, state_dim, test_gap, use_gpu]
  MOA SCM: [custom_model_config.influence_agents, custom_model_config.influence_divergence_measure, custom_model_config.influence_only_when_visible,
    custom_model_config.influence_reward_clip, custom_model_config.influence_reward_schedule_steps, custom_model_config.influence_reward_schedule_weights,
    custom_model_config.influence_reward_weight, custom_model_config.moa_loss_weight, custom_model_config.train_moa_only_when_visible]
  SCM: [custom_model_config.curiosity_reward_clip, custom_model_config.curiosity_reward_schedule_steps, custom_model_config.curiosity_reward_schedule_weights,
    custom_model_config.curiosity_reward_weight, custom_model_config.scm_forward_vs_inverse_loss_weight, custom_model_config.scm_loss_weight]
  TD3: [exploration_config.final_scale, exploration_config.initial_scale, exploration_config.random_timesteps, exploration_config.scale_timesteps,
    exploration_config.stddev, exploration_config.type, exploration_gaussian_sigma, grad_norm_clipping, huber_threshold,
    l2_reg, parameter_noise, per_worker_exploration, prioritized_replay, prioritized_replay_alpha, prioritized_replay_beta,
    prioritized_replay_eps, pure_exploration_steps, replay_buffer_config.no_local_replay_buffer, replay_buffer_config.prioritized_replay,
    replay_buffer_config.prioritized_replay_alpha, replay_buffer_config.prioritized_replay_beta, replay_buffer_config.prioritized_replay_eps,
    replay_buffer_config.type, replay_buffer_config.worker_side_prioritization, smooth_target_policy, store_buffer_in_checkpoints,
    target_network_update_freq, training_intensity, twin_q, use_huber, use_state_preprocessor, worker_side_prioritization]
older file key:
  experiment: [checkpoint_at_end, checkpoint_freq, checkpoint_frequency, checkpoint_score_attr, failure_config.max_failures,
    frameworks, keep_checkpoints_num, local_dir, log_to_file, pass_criteria, repeat, sync_config.sync_on_checkpoint,
    sync_config.sync_period, sync_config.sync_timeout, sync_config.sync_to_driver, sync_config.syncer, sync_config.upload_dir,
    sync_on_checkpoint, sync_period, sync_timeout, sync_to_driver, syncer, upload_dir, verbose]
older flag:
  evaluate: [--no-save]
  evaluate train: [--algo]
  train: [--checkpoint-at-end, --checkpoint-score-attr, --eager, --export-formats, --framework, --local-dir, --local-mode,
    --no-checkpoint-at-end, --no-eager, --no-ray-ui, --no-sync-on-checkpoint, --no-torch, --no-trace, --no-vv, --ray-num-nodes,
    --ray-object-store-memory, --ray-ui, --resources-per-trial, --sync-on-checkpoint, --torch, --trace, --upload-dir,
    --v, --vv, --wandb-key, --wandb-project, --wandb-run-name, -a, -c, -e, -f, -n, -r, -s, -v]
parameter:
  act: [greedy, info, observation@1]
  adapt: [env@1, episodes, steps@2, task]
  adapt pbt: [seed]
  export_policy: [file@1]
  export_policy save_policy: [policy@0]
  forget: [agent@1]
  load_policy: [latest, run@0]
  load_policy run: [metric, mode]
  parallel_env: [world@0]
  pbt: [hyperparam_mutations@1, name@0]
  reset: [seed@1]
  run: [config, debug, dry_run, experiment@0, queue_trials, ray_address, resume, stop, storage_path]
  save_policy: [folder@1]
registered:
  Tune: [(1+1)-ES, A3C, ACEM-RL, AES-RL, ARS, AntDirection, AntGoal, AntVelocity, BaselinePPO, BaselineSAC, CEM-RL,
    ERL, ES, FetchReachHard, FetchReachSource, HalfCheetahDirection, HalfCheetahEasy, HalfCheetahHard, HalfCheetahSource,
    HalfCheetahVelocity, IDAPT, InvertedPendulumEasy, InvertedPendulumHard, InvertedPendulumSource, MAML, MERL,
    MOA, MuJoCoVariant, P-CEM-RL, PendulumMass, PointEnv, PointReach, PointReachMoved, PointReachRotated, SCM, SocialBaseline,
    TD3, Walker2dEasy, Walker2dHard, Walker2dSource, baseline_lstm, cleanup_env, harvest_env, maml_mlp, moa_lstm,
    rover_env, scm_lstm, switch_env]
result key:
  (1+1)-ES: [search/success_rate]
  (1+1)-ES A3C ACEM-RL AES-RL ARS BaselinePPO BaselineSAC CEM-RL ERL ES IDAPT MAML MERL MOA P-CEM-RL SCM SocialBaseline TD3: [
    env_runners/agent_episode_returns_mean/, env_runners/episode_len_mean, env_runners/episode_return_max, env_runners/episode_return_mean,
    env_runners/episode_return_min, env_runners/info_final/, env_runners/info_mean/, env_runners/num_env_failures_lifetime,
    env_runners/num_env_steps_sampled_lifetime, env_runners/num_episodes, env_runners/num_invalid_episodes_lifetime,
    episode_len_mean, episode_reward_max, episode_reward_mean, episode_reward_min, num_env_steps_sampled_lifetime,
    timesteps_total]
  (1+1)-ES ACEM-RL AES-RL ARS BaselineSAC CEM-RL ERL ES P-CEM-RL TD3: [search/individual_steps, search/report_steps]
  (1+1)-ES ACEM-RL AES-RL ARS CEM-RL ERL ES P-CEM-RL: [search/plain_fitness]
  (1+1)-ES ACEM-RL AES-RL BaselineSAC CEM-RL ERL P-CEM-RL TD3: [search/actor_updates, search/critic_loss, search/critic_updates,
    search/critic_updates_per_step, search/replay_size]
  (1+1)-ES ACEM-RL AES-RL CEM-RL ERL P-CEM-RL: [search/discarded_individuals, search/gradient_fitness, search/gradient_individuals,
    search/individuals, search/mean_steps]
  (1+1)-ES ACEM-RL AES-RL CEM-RL P-CEM-RL: [search/variance]
  (1+1)-ES AES-RL: [search/mean_fitness]
  A3C: [a3c/entropy, a3c/explained_variance, a3c/grad_norm, a3c/lr, a3c/policy_loss, a3c/vf_loss]
  AES-RL: [search/return_scale, search/step_size]
  AES-RL CEM-RL ERL: [search/explained_return, search/gradient_share, search/learner_score, search/learner_wins,
    search/population_score, search/population_wins]
  BaselinePPO: [ppo/entropy, ppo/explained_variance, ppo/grad_norm, ppo/kl, ppo/kl_coeff, ppo/lr, ppo/policy_loss,
    ppo/vf_loss]
  BaselineSAC TD3: [search/exploration_return]
  CEM-RL P-CEM-RL: [search/reused_individuals]
  IDAPT: [transfer/adversarial_loss, transfer/alpha, transfer/critic_loss, transfer/cycle_error, transfer/dynamics_discriminator_accuracy,
    transfer/dynamics_discriminator_loss, transfer/estimator_error, transfer/evaluations, transfer/grounding_error,
    transfer/paired_pixel_error, transfer/paired_state_error, transfer/policy_loss, transfer/redrawing_error, transfer/redrawn_state_error,
    transfer/regression_loss, transfer/round, transfer/source_return, transfer/source_steps, transfer/source_success,
    transfer/stage, transfer/stage_progress, transfer/target_evaluation_steps, transfer/target_held_out_steps, transfer/target_return,
    transfer/target_steps, transfer/target_success]
  MAML: [adaptation_delta, episode_reward_mean_adapt_, maml/entropy, maml/grad_norm, maml/held_out/step_, maml/held_out_gain,
    maml/inner_clipped_share, maml/inner_grad_norm, maml/inner_kl, maml/kl, maml/kl_coeff, maml/policy_loss, maml/training/step_,
    maml/training_gain, maml/vf_loss]
  MERL: [merl/champion_team_reward, merl/critic_loss, merl/critic_updates, merl/generations, merl/gradient_share,
    merl/learner_local_return, merl/learner_team_reward, merl/migrant_champion_rate, merl/migrant_selection_rate,
    merl/population_team_reward_max, merl/population_team_reward_mean, merl/replay_size]
  MOA SCM: [social/influence, social/influence_reward, social/influence_reward_weight, social/moa_cross_entropy,
    social/moa_loss, social/moa_visible_share]
  MOA SCM SocialBaseline: [social/apples_eaten, social/clean_beams, social/efficiency, social/entropy, social/equality,
    social/explained_variance, social/fire_beams, social/grad_norm, social/hits, social/kl, social/kl_coeff, social/lr,
    social/peace, social/policy_loss, social/sustainability, social/vf_loss, social/waste_cleaned]
  SCM: [social/curiosity, social/curiosity_reward, social/curiosity_reward_weight, social/scm_forward_loss, social/scm_inverse_loss]
  diagnosis: [acting_time, actor_grad_norm, actor_loss, critic_grad_norm, critic_loss, entropy, env_time, explained_variance,
    kl, learning_time, q_mean, real_return, return_range, saturated_actions, updates]
