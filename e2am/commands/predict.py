"""Classify images with a run's best weights."""

import json

from e2am.commands.flags import Parser
from e2am.common.text_table import one_line

SHOWN_CLASSES = 3


def main(argv: list[str]) -> None:
    parser = Parser("predict", __doc__)
    parser.add_argument("run", metavar="RUN_DIR")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a file, or a folder of them")
    parser.add_argument("--model", metavar="NAME", help="the run's own _target_, if you trust it")
    parser.add_argument("--json", action="store_true", help="print every class's probability")
    args = parser.parse_args(argv)

    from e2am.common.errors import UserError
    from e2am.common.paths import expand
    from e2am.data.folder import images_under
    from e2am.edge import trained

    paths: list[str] = []
    for name in args.images:
        inside = images_under(expand(name)) if expand(name).is_dir() else [name]
        if not inside:
            raise UserError(f"found no images in {name}.")
        paths += inside
    answers = list(zip(paths, trained.load(args.run, args.model).predict(paths), strict=True))
    if args.json:
        rows = [
            {"image": p, "class": next(iter(odds)), "probabilities": odds} for p, odds in answers
        ]
        print(json.dumps({"predictions": rows}, indent=1))
        return
    for path, probabilities in answers:
        likeliest = list(probabilities.items())[:SHOWN_CLASSES]
        print(one_line(f"{path}: " + ", ".join(f"{name} {share:.1%}" for name, share in likeliest)))
