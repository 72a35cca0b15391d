"""A Hydra application, which goes into a folder of its own for each job of a sweep."""

import logging
from pathlib import Path

import hydra


@hydra.main(version_base=None, config_path=".", config_name="hydra_config")
def main(config):
    logging.getLogger("train").info("rate %s", config.rate)
    Path("model.txt").write_text(f"{config.rate} {hydra.utils.get_original_cwd()}")


main()
