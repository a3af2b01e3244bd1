name: folder
image_size: 64
