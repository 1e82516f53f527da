# Written by agent_env.trainers.verl.write_config. Override any key on the command line.
hydra:
  searchpath: [pkg://verl.trainer.config]

defaults: [ppo_trainer, _self_]

data:
  train_files: "/data/kernels/train.parquet"
  # verl loads this file even if it never validates.
  val_files: "/data/kernels/train.parquet"
  train_batch_size: 1
  max_prompt_length: 4096
  # Or else verl cuts off the start of a longer prompt, which holds the rules.
  filter_overlong_prompts: true
  # For all of an episode's turns and tool results together.
  max_response_length: 16384

algorithm:
  # As grpo, but an episode whose whole group went unmeasured gains nothing.
  adv_estimator: kernel_grpo
  # Dividing by a group's spread turns the timing noise of equally fast kernels into whole advantages.
  norm_adv_by_std_in_grpo: false

reward:
  # They only read a number.
  num_workers: 1
  custom_reward_function:
    path: pkg://agent_env.trainers.verl
    name: compute_score

actor_rollout_ref:
  model:
    path: ???
  actor:
    ppo_mini_batch_size: ${data.train_batch_size}
    use_dynamic_bsz: true
    # At least the longest prompt and response together.
    ppo_max_token_len_per_gpu: 20480
  rollout:
    name: vllm
    n: 8
    agent:
      # Each would start a scorer of its own. One plays all of a step's episodes at once.
      num_workers: 1
    multi_turn:
      enable: true
      tool_config_path: "/data/kernels/tools.yaml"
      # How the model writes a call.
      format: hermes
      # verl runs no call of the last turn.
      max_assistant_turns: 9
      # verl drops further calls without a word.
      max_parallel_calls: 6
      # In characters. No answer of the tools is longer.
      max_tool_response_length: 2048

trainer:
  # The older trainer stops at an unmeasured episode.
  use_v1: true
  project_name: kernels
  experiment_name: grpo
  logger: [console]
  val_before_train: false
  test_freq: -1
  save_freq: 50
