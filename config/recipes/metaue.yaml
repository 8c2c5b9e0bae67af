# The bundled MetaUE, at the paper's depth and as wide as 20 MB allows. It needs the labelled images of the `lite` recipe.
#   uw-train pretrain metaue --data DATA --output runs/metaue-pretrain
#   uw-train fit metaue --data DATA --output runs/metaue-fit --model runs/metaue-pretrain/weights.safetensors
#   uw-train finetune metaue --data DATA --output runs/metaue --model runs/metaue-fit/weights.safetensors
# Its batches are sized for one CPU core. On a GPU, raise the steps and each `count` of `finetune`.
model:
  architecture: metaue
  size: 64
  widths: [16, 24, 48, 88, 176]
  stretch: true
  context: true
  ensemble_size: 4
backbone: timm/mobilenetv3_small_100.lamb_in1k
backbone_rate: 0.15
mixed_precision: true
data: {validation: 0, crop: [0.8, 1.0]}
terms:
  uieb/train: "UIEB: academic use only"
  lsui/train: "LSUI: no licence stated"
  nyu/train: "NYU Depth V2: terms not checked"
  labelled: "EUVP and other public images, labelled by a teacher trained on UIEB: research use only"
  backbone: "ImageNet: non-commercial research only"

pretrain:
  steps: 60
  learning_rate: 1.0e-3
  outer_rate: 1.0e-3
  context_rate: 0
  tasks_per_step: 3
  schedule: {kind: step, every: 15, factor: 0.8}
  validate_every: 20
  loss: {image: 1, transmission: 1, background_light: 1, reconstruction: 0.5}
  sources:
    - {kind: synthetic, path: nyu/train, count: 6}

# This stage trains only the context encoder. Each of its predictors gets a quarter of each source.
fit:
  steps: 3500
  learning_rate: 2.0e-3
  schedule: &schedule {kind: cosine, warmup: 60}
  weight_decay: 0.05
  clip_norm: 1
  averaging: 0.998
  loss: &loss {image: 1, log_mse: 0.15, ssim: 0.4, excess: 0.3, clipping: 0.1, redness: 0.08, gate: 0.1}
  sources:
    - {kind: pairs, path: uieb/train, context_only: true, count: 48, colour_jitter: 0.3, blends: 0.35, hardships: 0.1}
    - {kind: pairs, path: lsui/train, context_only: true, count: 12, weight: 0.3, colour_jitter: 0.1}
    - {kind: pairs, path: labelled, labelled: true, context_only: true, count: 56, weight: 0.7, colour_jitter: 0.1, darkening: 0.1, flips: 0.35}
    - {kind: in_air, path: nyu/train, context_only: true, count: 8, weight: 0.25, close_ups: true}
    - {kind: open_water, context_only: true, count: 12, weight: 0.15}
    - {kind: dark_ramp, context_only: true, count: 4, weight: 0.15}
    - {kind: gray_subject, context_only: true, count: 8, weight: 0.3}

finetune:
  steps: 2800
  learning_rate: 6.0e-4
  context_rate: 0
  schedule: *schedule
  weight_decay: 0.05
  clip_norm: 1
  averaging: 0.995
  freeze_norm: true
  validate_every: 100
  loss: {<<: *loss, local: 10, transmission: 0.7, relative_range: 3, background_light: 0.7, reconstruction: 0.02}
  sources:
    - {kind: pairs, path: uieb/train, count: 1, colour_jitter: 0.3}
    - {kind: pairs, path: labelled, labelled: true, count: 2, colour_jitter: 0.1, darkening: 0.1, flips: 0.35}
    - {kind: synthetic, path: nyu/train, count: 1, water: varied, scenes: uieb/train, weight: 0.05}
    - {kind: synthetic, path: nyu/train, count: 1, water: table, weight: 0.05}
    # Half of these are magnified patches, which resemble parts of a 1080p frame.
    - {kind: pairs, path: labelled, labelled: true, count: 1, size: 96, zoom: 12, colour_jitter: 0.1, darkening: 0.1, flips: 0.35}
