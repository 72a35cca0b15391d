"""Agents whose networks take a few kilobytes."""

import torch


class Agent:
    def __init__(self):
        self.policy = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2)).to("cuda")

    def act(self):
        return self.policy(torch.zeros(4, device="cuda")).argmax().item()


class Team:
    """Agents in one process, which pays for one CUDA context."""

    def __init__(self, config):
        self.agents = [Agent() for _ in range(config["agents"])]

    def act(self):
        return [agent.act() for agent in self.agents]
