# Table VI, "plain UNet": the clean-image network alone, randomly initialized and trained on real pairs.
extends: metaue_meta_unet
pretrain: null
finetune: null
fit:
  steps: 3000
  learning_rate: 1.0e-4
  schedule: {kind: step, every: 200, factor: 0.8}
  validate_every: 100
  sources:
    - {kind: pairs, path: uieb/train, count: 8}
