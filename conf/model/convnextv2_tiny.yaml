name: convnextv2_tiny
