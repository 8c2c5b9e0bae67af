# The bundled `lite_open`: `lite` from random weights, on images whose licences allow commercial use.
#   for set in suim deepfish robosub; do
#     uw-train label DATA/unpaired/pool/$set DATA/open/$set --teacher classical
#   done
#   uw-train fit lite_open --data DATA --output runs/lite_open-fit
#   uw-train fit lite_open_refine --data DATA --output runs/lite_open --model runs/lite_open-fit/weights.safetensors
extends: lite
backbone: null
backbone_rate: 1
finetune: null
terms:
  open/suim: "SUIM (Islam et al. 2020): MIT"
  open/deepfish: "DeepFish (Saleh et al. 2020): CC BY 4.0"
  open/robosub: "RoboSub images (BeaverAUV): MIT"

fit:
  steps: 5000
  learning_rate: 3.0e-3
  loss: {log_mse: 0.08, clipping: 0.35, detail: 0.03, color_cast: 0, consistency: 2.8}
  sources:
    - {kind: pairs, path: open/suim, labelled: true, count: 14, colour_jitter: 0.1, blends: 0.15, overlays: 0.03, hardships: 0.1, darkening: 0.06, flips: 0.35, occlusions: 0.3, weight: 0.8}
    - {kind: pairs, path: open/deepfish, labelled: true, count: 4, colour_jitter: 0.15, hardships: 0.1, darkening: 0.15, flips: 0.35, occlusions: 0.5, weight: 0.6}
    - {kind: pairs, path: open/robosub, labelled: true, count: 2, colour_jitter: 0.15, darkening: 0.15, flips: 0.35, occlusions: 0.5, weight: 0.6}
    # These train the maps.
    - {kind: synthetic, path: null, scenes: open/suim, count: 2, water: varied, weight: 0.05}
    - {kind: open_water, count: 2, weight: 0.15}
    - {kind: gray_subject, count: 1, weight: 0.25}
