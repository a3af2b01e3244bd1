name: tiny_imagenet
image_size: 64
crop_padding: 8
