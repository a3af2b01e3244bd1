name: cifar_resnet
