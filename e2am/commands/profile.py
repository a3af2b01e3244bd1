"""Show where a step's energy goes, and measure which settings would cut it.

usage: e2am profile [--json] [--minutes N] [KEY=VALUE ...]

  e2am profile +variant=green model=fastnet

It takes the overrides of one run of train, and about two minutes. More --minutes give narrower
intervals, and time for a slow compiler. It stores no run, and writes RESULTS_DIR/profile.html.
"""

import logging
import math
import os
import sys
import time
from contextlib import redirect_stdout

from e2am.commands.flags import Parser
from e2am.common import files, torchrun
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.signals import StopRequest

log = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    if "--help" in argv or "-h" in argv:
        print(__doc__)
        return 0
    began, parser = time.monotonic(), Parser("profile", __doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--minutes", type=float, default=2.0)
    parser.add_argument("-m", "--multirun", action="store_true")
    args = parser.parse_intermixed_args(argv)
    if not 0 < args.minutes < math.inf:
        raise UserError(f"--minutes {args.minutes:g}: should be a number above 0.")
    if torchrun.size() > 1:
        raise UserError("profile measures one process. Run it without torchrun.")

    from e2am.launch import tasks
    from e2am.overrides import arguments, compose
    from e2am.processes import turns
    from e2am.results.store import Store

    jobs, _ = compose.expand([arguments.quote_if_needed(t, args.multirun) for t in args.overrides])
    if len(jobs) > 1:
        swept = sorted(
            {text.partition("=")[0] for job in jobs for text in job if text not in jobs[0]}
        )
        raise UserError(
            f"profile takes one run, and these are {len(jobs)}. "
            f"Give one value each for {', '.join(swept)}."
        )
    results_dir = compose.requests(jobs)[0].config["results_dir"]
    Store(results_dir).check_writable()
    os.environ.update(turns.passive_waits())  # OpenMP reads it as torch is loaded.
    tasks.load_trainer()
    from e2am.diagnose.profiler import Profiler
    from e2am.report import profile_page, profile_text

    # What the user's code prints must not get into the JSON.
    with StopRequest() as stop, redirect_stdout(sys.stderr):
        seconds = 60 * args.minutes
        profile = Profiler(jobs[0], seconds, began + seconds, stop).run()
    if isinstance(profile, int):
        return profile
    if args.json:
        print(profile_text.as_json(profile))
    else:
        profile_text.print_profile(profile)
    page = expand(results_dir) / "profile.html"
    try:
        files.write_text(page, profile_page.html(profile))
    except OSError as error:
        raise UserError(f"cannot write {page} ({error.strerror}).") from None
    log.info("Wrote %s, with a plot and more layers.", page)
    return 0
