"""A simulated host for each of a scenario's `nodes`."""

from pathlib import Path

from placement_checks.errors import UnmetError
from placement_checks.observe.journal import HOST_VARIABLE
from placement_checks.run import sites
from placement_checks.scenario import Scenario, cards_by_host, host_names


def build(scenario: Scenario, mode: sites.GpuMode, folder: Path) -> list[sites.Site]:
    """One site for each node; the nodes of one host have the same machine."""
    if mode == "real":
        raise UnmetError("it describes several nodes, which are real only on a cluster; give its address")
    nodes = scenario.nodes or ()
    cards = cards_by_host(nodes)
    built = []
    for name, node in zip(host_names(nodes), nodes, strict=True):
        number = list(cards).index(name)
        variables = {**scenario.env, **node.env, HOST_VARIABLE: str(number)}
        built.append(sites.simulated(cards[name], variables, folder / f"machine{number}", name))
    return built
