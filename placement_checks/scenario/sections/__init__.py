"""The sections of a scenario, such as `tune:`, `actors:` and `expect:`, each as a pydantic model."""
