"""An environment with a network of its own, which RLlib does not keep on the CPU as it does the policy."""

import torch
from corridor import Corridor


class EncodedCorridor(Corridor):
    def __init__(self, config=None):
        super().__init__(config)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.encoder = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Sigmoid()).to(self.device)

    @torch.no_grad()
    def observe(self):
        return self.encoder(torch.from_numpy(super().observe()).to(self.device)).cpu().numpy()
