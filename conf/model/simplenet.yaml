name: simplenet
