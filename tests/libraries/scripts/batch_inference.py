"""Ray Data with a pool of two actors, each on a card of its own."""

import ray


class Predictor:
    def __init__(self):
        import torch

        self.model = torch.nn.Linear(1, 1).cuda()

    def __call__(self, batch):
        inputs = self.model.weight.new_tensor(batch["id"][:, None])
        return {"score": self.model(inputs).detach().cpu().numpy()}


# Otherwise the first actor may do all the work, and Ray Data ends the second before it has loaded its model.
ray.data.DataContext.get_current().wait_for_min_actors_s = 300
pool = ray.data.ActorPoolStrategy(size=2)
scores = ray.data.range(64, override_num_blocks=4).map_batches(Predictor, batch_size=16, num_gpus=1, compute=pool)
assert len(scores.take_all()) == 64
