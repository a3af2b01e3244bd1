"""Train one variant, or sweep several.

usage: python -m e2am.train [-m] [KEY=VALUE ...]

  python -m e2am.train +variant=C4_cache_amp_gradaccum_adaptivelr
  python -m e2am.train data=digits train.epochs=3 techniques.cache.enabled=true
  python -m e2am.train -m '+variant=glob(C*)' seed=0,1,2
  python -m e2am.train -m +experiment=ablation
  python -m e2am.train +experiment=ablation until_decided=12     # adds seeds while it cannot tell
  python -m e2am.train +experiment=ablation hydra/launcher=slurm     # or ray_cluster
  torchrun --nproc-per-node 2 -m e2am.train +variant=green

The same command again skips what has finished, and resumes what was cut short.
`--cfg job` prints every setting. Hydra's other flags work too.
"""


def main(argv: list[str]) -> None:
    from e2am.launch import dispatch
    from e2am.overrides import arguments, compose

    if "--help" in argv or "-h" in argv:
        print(__doc__)
        for group in ("variant", "experiment", "data", "model"):
            print(f"{group}: {', '.join(compose.options(group))}")
    else:
        dispatch.launch(*arguments.split(argv))
