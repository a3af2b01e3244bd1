name: fastnet
