# Table 4, "w/o concat".
extends: mtur_paper
model: {concatenate: false}
