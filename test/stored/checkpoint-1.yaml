# The run that checkpoint-1.safetensors is half-way through.
model: {architecture: mtur, size: 32, width: 4}
fit:
  steps: 4
  learning_rate: 1.0e-3
  validate_every: 2
  loss: {image: 1, transmission: 1}
  sources:
    - {kind: synthetic, path: nyu/train, count: 2}
