# What an evaluation changes in either recipe's trainer config. docs/evaluation.md describes every evaluate.* field.
hydra:  # it writes nothing: the evaluation's own folder keeps the config
  run:
    dir: .

evaluate:
  out: runs/evaluate/${trainer.project_name}-${now:%Y%m%d-%H%M%S-%f}
  presets: null
  limit: null

actor_rollout_ref:
  model:
    path: null
  rollout:
    n: 1
    tensor_model_parallel_size: 1
    val_kwargs:
      temperature: 0
      n: 1

trainer:
  val_only: true
  val_before_train: true
  resume_mode: disable
  total_training_steps: 1  # for a schedule that verl builds and never steps
  default_local_dir: ${evaluate.out}
  experiment_name: evaluate
