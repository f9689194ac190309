"""Made-up series that never change, with the noises of shared machines. Only NumPy is needed."""

import numpy as np


def normal(spread):
    return lambda random, nights: random.normal(0, spread, nights)


def spikes(random, nights):
    logs = random.normal(0, 0.02, nights)
    disturbed = random.uniform(size=nights) < 0.08
    logs[disturbed] += 0.1 + random.exponential(0.25, disturbed.sum())
    return logs


def two_modes(random, nights):
    return random.normal(random.choice([0, 0.08], nights, p=[0.7, 0.3]), 0.01)


def correlated(random, nights, correlation=0.6):
    logs = [random.normal(0, 0.03)]
    while len(logs) < nights:
        logs.append(random.normal(correlation * logs[-1], 0.03 * (1 - correlation**2) ** 0.5))
    return np.array(logs)


NOISES = (normal(0.01), normal(0.03), normal(0.08), spikes, two_modes, correlated)


def quiet_series(random, index, nights):
    """Latencies around 10 ms. Successive indices take the noises in turn, starting with 1% normal."""
    return 10 * np.exp(NOISES[index % len(NOISES)](random, nights))
