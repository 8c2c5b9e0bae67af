# `lite` without robust statistics, on paired and synthetic images only. It is the first member of
# the teacher in `uw-train label`, and its sources train the other members.
#   uw-train fit lite_pairs --data DATA --output runs/lite_pairs
# Its settings were chosen with `--set data.validation=0.25`; the bundled weights train on every pair.
model:
  architecture: lite
backbone: timm/mobilenetv3_small_100.lamb_in1k
backbone_rate: 0.2
data: {validation: 0, crop: [0.8, 1.0]}
terms:
  uieb/train: "UIEB: academic use only"
  nyu/train: "NYU Depth V2: terms not checked"
  lsui/train: "LSUI: no licence stated"
  backbone: "ImageNet: non-commercial research only"

fit:
  steps: 3500
  learning_rate: 2.0e-3
  schedule: {kind: cosine, warmup: 50}
  weight_decay: 0.05
  clip_norm: 1
  averaging: 0.998
  loss:
    image: 1
    log_mse: 0.05
    ssim: 0.5
    excess: 0.5
    transmission: 0.7
    background_light: 0.3
    real_maps: 0.5
    matrix_alone: 0.3
    grid_roughness: 0.1
    noise_gain: 0.002
  sources:
    - {kind: pairs, path: uieb/train, count: 8, colour_jitter: 0.3, blends: 0.35, overlays: 0.15, hardships: 0.12}
    # LSUI's references differ in style from UIEB's, so at full weight their gradients conflict.
    - {kind: pairs, path: lsui/train, count: 3, weight: 0.3, colour_jitter: 0.1, overlays: 0.15}
    # These supervise the maps. Their image weight is low, because real references differ in style.
    - {kind: synthetic, path: nyu/train, count: 1, water: table, weight: 0.05}
    - {kind: synthetic, path: nyu/train, count: 3, water: varied, scenes: uieb/train, weight: 0.05}
    - {kind: in_air, path: nyu/train, count: 1, weight: 0.25}
    - {kind: open_water, count: 1, weight: 0.25}
