import signal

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

# A run in the background inherits an ignored Ctrl-C, which the tests of interrupts need.
signal.signal(signal.SIGINT, signal.default_int_handler)
