# The verifier's fields: argos.* and taco.verifier.*. docs/config.md describes them.
weights:
  accuracy: 1.0
  grounding: 1.0
  reasoning: 1.0
terms: {}
gate: 0.5
router: rules
hints: {}
bearing: auto
reasoning: auto
max_claims: 16
judge_frames: 8
cache_mb: 2048
max_retries: 5
layout:
  workers: 1
  endpoint_gpus: 3
# A null follows the profile.
teachers:
  device: null
  detector: null
  segmenter: null
  pointer: &chat
    model: null
    url: null
    api_key_env: null
    timeout: null
    max_concurrent: null
    max_pixels: null
  judge: *chat
  encoder: null
  entailment: null
  cache_mb: null
  loader: null
