name: hub
image_size: 64
