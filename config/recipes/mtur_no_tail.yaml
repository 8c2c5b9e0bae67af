# Table 4, "w/o conv2d after concat".
extends: mtur_paper
model: {deep_tail: false}
