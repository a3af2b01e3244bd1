name: nas_large
