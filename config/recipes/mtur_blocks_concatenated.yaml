# Table 4, "DRB blocks concat".
extends: mtur_paper
model: {blocks: concatenate}
