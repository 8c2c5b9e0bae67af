# Table 4, "Basic".
extends: mtur_paper
model: {maps: false}
fit:
  loss: {dark_channel: 0}
