name: digits
flip: false     # a mirrored digit is no digit
crop_padding: 2
mean: [0.305, 0.305, 0.305]
std: [0.31, 0.31, 0.31]
