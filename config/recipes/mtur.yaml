# The bundled MTUR-Net, at the paper's width. It needs the labelled images of the `lite` recipe.
#   uw-train fit mtur --data DATA --output runs/mtur-fit
#   uw-train finetune mtur --data DATA --output runs/mtur --model runs/mtur-fit/weights.safetensors
# Its batches are sized for one CPU core. On a GPU, raise the steps and each `count` of `finetune`.
model:
  architecture: mtur
  size: 64
  stretch: true
  context: true
  ensemble_size: 4
  published_layers: true
  map_channels: 3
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
  steps: 1900
  learning_rate: 2.5e-4
  context_rate: 0
  schedule: *schedule
  weight_decay: 0.05
  clip_norm: 1
  averaging: 0.995
  freeze_norm: true
  validate_every: 100
  loss: {<<: *loss, local: 10, transmission: 1.5, relative_range: 4}
  sources:
    - {kind: pairs, path: uieb/train, count: 1, colour_jitter: 0.3}
    - {kind: pairs, path: labelled, labelled: true, count: 2, colour_jitter: 0.1, darkening: 0.1, flips: 0.35}
    - {kind: synthetic, path: nyu/train, count: 1, water: varied, scenes: uieb/train, weight: 0.05}
    - {kind: synthetic, path: nyu/train, count: 1, water: table, weight: 0.05}
    # Half of these are magnified patches, which resemble parts of a 1080p frame.
    - {kind: pairs, path: labelled, labelled: true, count: 1, size: 96, zoom: 12, colour_jitter: 0.1, darkening: 0.1, flips: 0.35}
