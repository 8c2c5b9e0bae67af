# MetaUE as published (section V-A). It needs a GPU, and the full NYU and UIEB sets.
model:
  architecture: metaue
  size: 256
data: {crop: patch, max_side: 1024, validation: 0.05}
terms:
  uieb/train: "UIEB: academic use only"
  nyu/train: "NYU Depth V2: terms not checked"

# 40 epochs of 100,791 images. An outer step takes 80: five tasks, two batches of eight.
pretrain:
  steps: 50400
  learning_rate: 1.0e-4
  outer_rate: 5.0e-5
  tasks_per_step: 5
  schedule: {kind: step, every: 6300, factor: 0.8}  # five epochs
  validate_every: 1260
  loss: {image: 1, transmission: 1, background_light: 1, reconstruction: 0.5}
  sources:
    - {kind: synthetic, path: nyu/train, count: 8}

# 30 epochs of 800 pairs. Only the reconstruction loss constrains the maps, so they may degenerate.
finetune:
  steps: 3000
  learning_rate: 1.0e-5
  schedule: {kind: step, every: 200, factor: 0.8}  # two epochs
  validate_every: 100
  loss: {image: 1, reconstruction: 1}
  sources:
    - {kind: pairs, path: uieb/train, count: 8}
