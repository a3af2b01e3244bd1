name: convnextv2_nano
