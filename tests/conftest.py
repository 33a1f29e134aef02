from hypothesis import HealthCheck, settings

# The first example may compile, so nothing is judged by the clock.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
