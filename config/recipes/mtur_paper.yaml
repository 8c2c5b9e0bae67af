# MTUR-Net as published (section 4.1). Settings that the paper omits come from its code.
model:
  architecture: mtur
  size: 128
  published_layers: true
data: {crop: [1, 1], validation: 0.05}
terms:
  uieb/train: "UIEB: academic use only"
  nyu/train: "NYU Depth V2: terms not checked"

fit:
  steps: 30000
  learning_rate: 1.0e-3
  schedule: {kind: polynomial, power: 0.9}
  loss: {image: 1, dark_channel: 1}
  # About the paper's proportion: 800 real pairs to 1,250 synthetic ones.
  sources:
    - {kind: pairs, path: uieb/train, count: 3}
    - {kind: synthetic, path: nyu/train, count: 5, water: table}
