"""Puts the questions to this torch and driver and writes the answers, or compares two files of answers."""

import argparse
import math
import time
import warnings
from pathlib import Path

from tests.questions import answers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.questions", description=__doc__)
    parser.add_argument("file", type=Path, help="the answers, as .json or .json.gz")
    parser.add_argument("--compare", type=Path, metavar="OTHER", help="ask nothing; print where OTHER differs")
    parser.add_argument("--seconds", type=float, default=80, help="ask nothing more after this long (default: 80)")
    parser.add_argument("--share", type=float, default=0.15, help="of the database's operators (default: 0.15)")
    parser.add_argument("--seed", type=int, default=0, help="chooses that share")
    parser.add_argument("--half", choices=("held-out", "derived"), default="held-out", help="of each one's samples")
    parser.add_argument("--all", action="store_true", help="every operator, however long it takes")
    arguments = parser.parse_args()
    if arguments.all:
        arguments.share, arguments.seconds = 1, math.inf
    if arguments.compare:
        _print_differences(answers.read(arguments.file), answers.read(arguments.compare))
    else:
        _ask(arguments)


def _ask(arguments):
    started = time.monotonic()
    warnings.simplefilter("ignore")
    import torch

    from tests.questions import contexts, database, operands, samples

    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    if not (cards := min(torch.cuda.device_count(), 2)):
        raise SystemExit("This torch sees no card.")
    found = {"torch": torch.__version__, "cards": cards}

    def note(part, given):
        found[part] = given
        answers.write(arguments.file, found)
        print(f"{part}: {len(given)} answers after {time.monotonic() - started:.0f} s", flush=True)

    def by(share_of_the_time):
        return started + arguments.seconds * share_of_the_time

    note("contexts", contexts.ask(cards, by(0.6)))
    note("operands", operands.ask(cards, by(0.7)))
    if time.monotonic() < by(0.7):
        calls = samples.draw(arguments.half, most=3, share=arguments.share, seed=arguments.seed)
        note("database contexts", database.ask_about_contexts(calls, cards, by(0.9)))
        note("database operands", database.ask_about_operands(calls, cards, by(1)))


def _print_differences(real, other):
    comparisons = {part: answers.compare(real, other, part) for part in answers.PARTS}
    for comparison in comparisons.values():
        for question, (one, another) in comparison.differences.items():
            print(f"{question}\n    {one}\n    {another}")
    for part, comparison in comparisons.items():
        print(f"{part}: {len(comparison.differences)} of {comparison.compared} differ")


if __name__ == "__main__":
    main()
