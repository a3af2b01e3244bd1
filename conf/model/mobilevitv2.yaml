name: mobilevitv2_100
