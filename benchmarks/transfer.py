"""Run an IDAPT experiment through the real command, and show the target's figures after each round."""

import argparse

from measuring import machine, trained

from rllib_evo.cli.terminal import number, print_table

FIGURES = ("target_steps", "target_success", "target_return", "source_return", "grounding_error", "paired_state_error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `rllib train`.")
    parser.add_argument("file")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, flags = parser.parse_known_args()
    rows = []
    for seed in arguments.seeds:
        with trained(arguments.file, seed, flags) as (_, start, _, results):
            for result in {result["transfer"]["round"]: result for result in results}.values():
                figures, seconds = result["transfer"], result["timestamp"] - start
                rows.append(
                    [str(seed), str(figures["round"]), f"{seconds:.0f}", *(number(figures[k]) for k in FIGURES)]
                )
    print(f"{arguments.file} {' '.join(flags)}. {machine()}")
    print_table(["seed", "round", "wall seconds", *FIGURES], rows)


if __name__ == "__main__":
    main()
