# Every setting and its default. docs/configuration.md explains how to change them.
defaults:
  - _self_
  - data: cifar10
  - model: convnextv2_tiny
  - optimizer: adamw
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - override hydra/launcher: fresh_process

seed: 0
device: auto              # auto, cpu, cuda, cuda:N or mps
engine: auto              # auto, fast or stock
results_dir: results
repeat: false             # true runs a finished configuration once more; N, until it has N repeats
turns: auto               # a sweep's runs take turns, so that drift cancels; auto is true on a CPU
controls: true            # a variant or seed that is added to a folder runs beside its baseline
until_decided: null       # N adds seeds, up to N, for the comparisons that cannot yet tell
tensorboard: false        # true writes live curves into the run's folder
mlflow: false             # true sends them to MLflow, where its own variables point
wandb: false              # true sends them to Weights & Biases, likewise

model:
  pretrained: false
  args: {}                # further arguments for the model, as in +model.args.drop_path_rate=0.1

optimizer:                # optimizer=adamw, sgd or lion; optimizer.name= takes any of timm.optim's
  args: {}                # as in +optimizer.args.betas=[0.9,0.95]

search:                   # for hydra/sweeper=optuna
  objective: energy_to_target   # or time_to_target, both to train.target_accuracy; val_error; val_loss

data:
  root: null              # a copy that you already have; without one, a download
  title: null             # the dataset_name of data=folder or data=hub
  label_column: null      # in a table of labels or a parquet file; null takes the usual names
  repo: null              # for data=hub: USER/NAME,
  subset: null            # its config, if it has several,
  revision: null          # and a branch or commit; null is the one that was first downloaded
  skip_unreadable: false
  image_size: 32
  val_fraction: 0.1       # held out of the training images
  train_limit: null       # stratified subsets, the same for every seed and variant
  val_limit: null         # with a train_limit: a fifth of it, and at least 100
  test_limit: null
  crop_padding: 4
  crop_border: black      # or reflect, which mirrors the image's edge
  flip: true
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  workers: null           # loader processes; null is up to 4 with CUDA, else none

train:
  epochs: 50
  batch_size: 128
  # Chosen for 50 epochs of ConvNeXtV2-tiny from scratch. Any other model gets cautious values.
  lr: "${by_model:{convnextv2_tiny: 2.0e-3, pretrained: 2.0e-4, other: 2.0e-4}}"
  warmup_updates: "${by_model:{convnextv2_tiny: 400, pretrained: null, other: null}}"   # from lr / 10
  weight_decay: "${by_model:{convnextv2_tiny: 0.2, pretrained: 0.05, other: 0.05}}"   # not on biases or norms
  label_smoothing: "${by_model:{convnextv2_tiny: 0.1, pretrained: null, other: null}}"
  target_accuracy: null   # stop at this validation accuracy, 0 to 1
  max_energy_j: null      # budgets for the whole metered window
  max_co2_g: null
  max_minutes: null
  threads: null           # CPU threads; null is torch's choice, within a container's quota
  tf32: convolutions      # on Ampere or newer, as in stock PyTorch; true adds matrix products; or false
  deterministic: true     # false lets cuDNN time its kernels and take the fastest
  checkpoint_every_sec: 600   # 0 saves after every epoch
  keep_weights: true      # keep the best weights of a finished run

energy:
  scope: all              # what the total counts: all, gpu, or host (CPU and RAM)
  country: null           # three-letter ISO code; null is the world's average
  region: null
  carbon_intensity_g_per_kwh: null   # overrides country and region
  pue: 1.0

# `enabled: null` means on if the variant lists the technique, and otherwise off.
techniques:
  cache:
    enabled: null
    place: auto           # auto, device, ram or disk
    max_memory_mb: null   # a larger cache goes to disk; null is half of the free RAM
  amp:
    enabled: null
    dtype: auto           # auto, bfloat16 or float16
  grad_accum:
    enabled: null
    steps: 2
  adaptive_lr:
    enabled: null
    schedule: cosine      # cosine, plateau, step or one_cycle
    warmup_fraction: 0.05 # of all updates
    plateau_patience: 3   # epochs without a new best validation accuracy
    plateau_factor: 0.3
    step_epochs: null     # between the steps; null is a third of the run
    step_factor: null     # null is 0.1
  l1:
    enabled: null
    mode: proximal        # proximal or penalty
    strength: 4.0e-5
  eag:
    enabled: null
    window: 5             # epochs that the gradient is fitted to
    patience: 3           # epochs in a row that it must be low
    min_epochs: 10
    fraction: 0.05        # low means under this share of the run's average gradient
    min_points_per_wh: null   # if set, low also means under this
    cooldown_epochs: 2
  whiten:
    enabled: null
    eps: 5.0e-4           # added to each direction's variance
  identity_init:
    enabled: null
    depthwise_std: 0.3    # of a depthwise kernel's centre tap
    depthwise_width: 0.8  # in taps, of the bell that scales the others
  grow:
    enabled: null
    start_depths: null    # the blocks that each stage starts with; null is a third, rounded up
    first_fraction: 0.25  # of the run, when the first wave of the others joins,
    last_fraction: 0.75   # and when the last does
    waves: 3
  muon:
    enabled: null
    lr_scale: 1.0         # its learning rate, as a multiple of train.lr
    momentum: 0.9
    steps: 5              # Newton-Schulz iterations
    max_side: 512         # a matrix whose shorter side is longer stays with AdamW
    refresh_every: null   # N iterates only every Nth update, and reuses its whitening in between
    relative_step: null   # for a matrix before a BatchNorm: the step, as a share of its fixed norm
  bias_lr:
    enabled: null
    scale: 4.0            # the learning rate of BatchNorm's biases, as a multiple of train.lr
  alt_flip:
    enabled: null
  budget_lr:
    enabled: null
    warmup_fraction: 0.1
    hold_fraction: 0.0    # spent at the peak, before the linear decay
  unfreeze:
    enabled: null
    stages: 4
    until_fraction: 0.8   # of the run, after which every layer learns
  qat:
    enabled: null
    bits: 8               # of the weights: 1, 2, 4, 8, or mixed for the network's published policy
    layers: {}            # exceptions, as in +techniques.qat.layers.conv1=8
    start_epoch: null     # the first quantized epoch, from 2; null follows 70% of them in float
    shift_quantile: null  # the share of a layer's values that must fit; null is 1, or 0.985 below 8 bits
    narrow_biases: false  # true gives biases only the weights' bits, as the adi convention does
    lr_scale: 0.25        # multiplies the learning rate once BatchNorm is folded
  randaugment:
    enabled: null
    operations: 2
    magnitude: 9          # of 30
    images_per_draw: 8    # share their operations; 1 is the paper's, and costs more
  mixup:
    enabled: null
    alpha: 0.2            # 0 leaves CutMix alone
    cutmix_alpha: 1.0     # 0 leaves mixup alone; with both, each takes half of the batches
    probability: 1.0      # that a batch is mixed
  resize:
    enabled: null
    start_scale: 0.5      # of the images' side
    until_fraction: 0.6   # of the run, after which they have their full size
    stages: 3
  ema:
    enabled: null
    decay: 0.999          # it rises to this over the first updates
  compile:
    enabled: null
    backend: inductor
  cuda_graph:
    enabled: null

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: ""            # runs keep their files under results_dir/runs
