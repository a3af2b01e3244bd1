name: fastnet_wide
