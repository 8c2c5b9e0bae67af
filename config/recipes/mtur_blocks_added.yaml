# Table 4, "DRB blocks addition".
extends: mtur_paper
model: {blocks: add}
