# Table VI, "meta UNet": the clean-image network alone, meta-learned and then fine-tuned.
extends: metaue_paper
model: {maps: false}
pretrain:
  loss: {transmission: 0, background_light: 0, reconstruction: 0}
finetune:
  loss: {reconstruction: 0}
