# The last stage of the bundled `lite_open`. Its teacher leaves little room for highlights that are finer
# than the thumbnail, and no loss on a thumbnail detects them, so highlight protection starts at a lower level.
extends: lite_open
seed: 1
model: {highlight_level: 0.9}

fit:
  steps: 1000
  learning_rate: 5.0e-4
  averaging: 0.995
