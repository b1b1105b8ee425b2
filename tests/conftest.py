from hypothesis import Phase, settings

# Failures are not shrunk: an example here can take seconds.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, phases=[Phase.generate]
)
settings.load_profile("seeded")
