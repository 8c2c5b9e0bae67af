# Table 4, "w/o skip connection".
extends: mtur_paper
model: {laterals: false}
