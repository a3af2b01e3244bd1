# timm has pretrained weights for this form of it only.
name: tf_efficientnetv2_s
