# MetaUE's Table VI at a size that a CPU can train. benchmarks/meta_learning.py derives its rows.
# `pretrain` and `fit` each take 900 batches of eight: 90 outer steps × 5 tasks × 2.
model:
  architecture: metaue
  size: 64
  widths: [8, 16, 32, 64, 128]
  depths: [1, 1, 1, 1]
data: {validation: 0, crop: [0.8, 1.0]}
terms:
  uieb/train: "UIEB: academic use only"
  nyu/train: "NYU Depth V2: terms not checked"

pretrain:
  steps: 90
  learning_rate: 2.0e-3
  outer_rate: 2.0e-3
  schedule: {kind: cosine}
  loss: &synthetic_loss {image: 1, transmission: 1, background_light: 1, reconstruction: 0.5}
  sources: &synthetic_sources
    - {kind: synthetic, path: nyu/train, count: 8}

# Plain pre-training, on the same tasks.
fit:
  steps: 900
  learning_rate: 2.0e-3
  loss: *synthetic_loss
  sources: *synthetic_sources

finetune:
  steps: 600
  learning_rate: 2.0e-3
  schedule: {warmup: 20}
  loss: {image: 1, reconstruction: 1}
  sources:
    - {kind: pairs, path: uieb/train, count: 8}
