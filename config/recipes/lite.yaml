# The bundled `lite`.
#   uw-train fit lite_pairs --data DATA --output runs/lite_pairs
#   uw-train label DATA/unpaired/pool DATA/labelled --data DATA --model runs/lite_pairs/weights.safetensors
#   uw-train fit lite --data DATA --output runs/lite-fit
#   uw-train finetune lite --data DATA --output runs/lite --model runs/lite-fit/weights.safetensors
# Its settings were chosen with `--set data.validation=0.25`; the bundled weights train on every pair.
model:
  architecture: lite
  robust: true
backbone: timm/mobilenetv3_small_100.lamb_in1k
backbone_rate: 0.3
data: {validation: 0, crop: [0.8, 1.0]}
terms:
  uieb/train: "UIEB: academic use only"
  lsui/train: "LSUI: no licence stated"
  nyu/train: "NYU Depth V2: terms not checked"
  labelled: "EUVP and other public images, labelled by a teacher trained on UIEB: research use only"
  backbone: "ImageNet: non-commercial research only"

fit:
  steps: 6500
  learning_rate: 2.0e-3
  schedule: {kind: cosine, warmup: 50}
  weight_decay: 0.05
  clip_norm: 1
  averaging: 0.998
  loss: &loss
    image: 1
    log_mse: 0.08
    ssim: 0.3
    excess: 0.3
    clipping: 0.2
    redness: 0.12
    detail: 0.05
    color_cast: 0.005
    transmission: 0.5
    background_light: 0.2
    matrix_alone: 0.1
    grid_roughness: 0.1
    noise_gain: 0.001
    consistency: 2.2
    gate: 0.04
  sources:
    - &uieb {kind: pairs, path: uieb/train, count: 11, colour_jitter: 0.3, blends: 0.35, overlays: 0.03, hardships: 0.1, occlusions: 0.2}
    # LSUI's references have a different style from UIEB's, and conflict with them at full weight.
    - &lsui {kind: pairs, path: lsui/train, count: 3, weight: 0.55, colour_jitter: 0.1, overlays: 0.03}
    - &labelled {kind: pairs, path: labelled, labelled: true, count: 13, weight: 0.5, colour_jitter: 0.1, hardships: 0.05, darkening: 0.12, flips: 0.35, occlusions: 0.5}
    # These train the maps. Their images have little weight, because real references differ in style.
    - &table {kind: synthetic, path: nyu/train, count: 1, water: table, weight: 0.05}
    - &varied {kind: synthetic, path: nyu/train, count: 1, water: varied, scenes: uieb/train, weight: 0.05}
    - &in_air {kind: in_air, path: nyu/train, count: 1, weight: 0.25}
    - &open_water {kind: open_water, count: 2, weight: 0.15}
    - &gray_subject {kind: gray_subject, count: 1, weight: 0.25}

finetune:
  steps: 1500
  learning_rate: 6.0e-4
  schedule: {kind: cosine, warmup: 50}
  weight_decay: 0.05
  clip_norm: 1
  averaging: 0.995
  loss:
    <<: *loss
    clipping: 0.25
    detail: 0.06
  sources:
    - *uieb
    - {<<: *lsui, count: 4}
    - *labelled
    - *table
    - *varied
    - {<<: *in_air, count: 3, close_ups: true}
    - *open_water
    - *gray_subject
