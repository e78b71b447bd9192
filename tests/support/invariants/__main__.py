"""Runs many episodes, or shrinks a failing episode and prints its events."""

import argparse
import gc
import itertools
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.support.invariants.episode import MODES, STEPS, play, shrunk, steps_of
from tests.support.invariants.excuses import CAUSES


def main():
    parser = argparse.ArgumentParser(prog="make test-invariants ARGS=", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="in all (default: 100000)")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    parser.add_argument("--mode", choices=MODES, help="default: the modes alternate")
    parser.add_argument("--jobs", type=int, metavar="N", help="default: one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED", help="needs --mode")
    args = parser.parse_args()
    if args.replay is None:
        return _search(args)
    if not args.mode:
        parser.error("--replay needs --mode")
    return _replay(args.mode, args.replay)


def _search(args):
    modes = itertools.cycle([args.mode] if args.mode else MODES)
    seeds = range(args.first_seed, args.first_seed + -(-args.steps // STEPS))
    started, totals, excuses = time.monotonic(), Counter(), Counter(dict.fromkeys(CAUSES, 0))
    gc.freeze()
    gc.set_threshold(20_000)
    with ProcessPoolExecutor(args.jobs) as pool:
        for done, (steps, cpu, failure, used) in enumerate(pool.map(_one, modes, seeds), 1):
            totals.update(steps=steps, cpu=cpu, failures=bool(failure))
            excuses.update(used)
            if failure or done % 100 == 0:
                print(failure or f"{totals['steps']} steps", flush=True)
    for cause, count in excuses.items():
        print(f"{count:6} times excused: {cause}")
    print(
        f"{totals['steps']} steps in {len(seeds)} episodes, of which {totals['failures']} failed; "
        f"{time.monotonic() - started:.0f} s, and {totals['cpu']:.0f} s of CPU"
    )
    return bool(totals["failures"])


def _one(mode, seed):
    started, used = time.process_time(), Counter()
    failure = play(mode, seed, steps_of(seed), used)
    line = failure and f"--mode {mode} --replay {seed}: {failure.violation}"
    return len(failure.steps) if failure else STEPS, time.process_time() - started, line, used


def _replay(mode, seed):
    if not (failure := play(mode, seed, steps_of(seed))):
        print("no invariant was violated")
        return False
    failure = shrunk(mode, seed, failure)
    print(failure.story)
    raise failure.violation


if __name__ == "__main__":
    sys.exit(main())
