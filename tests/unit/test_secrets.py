from placement_checks.evidence.secrets import MASKED, without_secrets


def test_secrets_and_unrelated_variables_are_masked_and_placement_is_kept():
    document = {
        "env": {"CUDA_VISIBLE_DEVICES": "0", "DATABASE": "x", "RAY_AUTH_TOKEN": "t"},
        "runtime_env": {"env_vars": {"WANDB_API_KEY": "k"}, "pip": ["https://me:pw@example.org/a.whl"]},
        "tune": {"config": {"env": "CartPole-v1", "hf_token": "t", "max_tokens": 5, "db": {"password": "p"}}},
    }
    assert without_secrets(document) == {
        "env": {"CUDA_VISIBLE_DEVICES": "0", "DATABASE": MASKED, "RAY_AUTH_TOKEN": MASKED},
        "runtime_env": {"env_vars": {"WANDB_API_KEY": MASKED}, "pip": [f"https://{MASKED}@example.org/a.whl"]},
        "tune": {"config": {"env": "CartPole-v1", "hf_token": MASKED, "max_tokens": 5, "db": {"password": MASKED}}},
    }
