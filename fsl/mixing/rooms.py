"""A bank of simulated impulse responses, by the image source method of pyroomacoustics (Scheibler et al., 2018)."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fsl.core.seeding import create_generator

ROOM_COUNT = 12
DISTANCE_COUNT = 4
MAX_REFLECTION_ORDER = 14
MAX_RESPONSE_SECONDS = 1.0
# A response ends where the remaining energy is this share of the total.
TAIL_ENERGY_SHARE = 1e-4
# The samples before the direct sound that are kept.
PRE_DELAY_SECONDS = 0.001
# Approximates air at 20 degrees Celsius, where attenuation grows with the square of the frequency.
AIR_DB_PER_METER_AT_1_KHZ = 0.0015
MAX_AIR_DB = 40


@lru_cache(maxsize=ROOM_COUNT * DISTANCE_COUNT)
def simulate_impulse_response(seed: int, room_index: int, distance_meters: float, rate: int) -> NDArray[np.float32]:
    """Return the response at `rate` Hz of a room to a source `distance_meters` away, trimmed by `trim_response`.

    Even values of `room_index` are enclosed. Odd ones are open, with hard ground and weak echoes from the sides.
    """
    import pyroomacoustics

    rng = create_generator(seed, "room", room_index)
    is_open = bool(room_index % 2)
    length, width = (rng.uniform(15, 50, 2) if is_open else rng.uniform(4, 12, 2)).tolist()
    size = np.array([max(length, 1.4 * distance_meters), width, rng.uniform(2.5, 5)])
    absorption = dict.fromkeys(
        ("east", "west", "north", "south", "ceiling", "floor"), rng.uniform(*((0.7, 0.95) if is_open else (0.15, 0.5)))
    )
    if is_open:
        absorption |= {"ceiling": 0.99, "floor": rng.uniform(0.2, 0.7)}
    room = pyroomacoustics.ShoeBox(
        size, fs=rate, materials=pyroomacoustics.make_materials(**absorption), max_order=MAX_REFLECTION_ORDER
    )
    microphone = size * [rng.uniform(0.1, 0.25), rng.uniform(0.2, 0.8), rng.uniform(0.3, 0.6)]
    room.add_microphone(microphone)
    room.add_source(microphone + np.array([distance_meters, *rng.uniform(-0.3, 0.3, 2)]))
    # The order of a parallel sum depends on the thread count.
    pyroomacoustics.constants.set("num_threads", 1)
    room.compute_rir()
    response = room.rir[0][0]
    kilohertz = np.fft.rfftfreq(len(response), 1 / rate) / 1_000
    attenuation_db = np.minimum(AIR_DB_PER_METER_AT_1_KHZ * kilohertz**2 * distance_meters, MAX_AIR_DB)
    return trim_response(np.fft.irfft(np.fft.rfft(response) * 10 ** (-attenuation_db / 20), len(response)), rate)


def trim_response(response: NDArray[np.floating], rate: int) -> NDArray[np.float32]:
    """Return `response` (samples,) at `rate` Hz with unit energy, from its direct sound, and at most 1 s long.

    The propagation delay is removed, so that an event stays at its labelled onset.
    """
    magnitudes = np.abs(response)
    start = max(0, int(np.argmax(magnitudes >= 0.3 * magnitudes.max())) - round(PRE_DELAY_SECONDS * rate))
    response = response[start : start + round(MAX_RESPONSE_SECONDS * rate)]
    energy = np.cumsum(np.square(response, dtype=np.float64))
    length = np.searchsorted(energy, (1 - TAIL_ENERGY_SHARE) * energy[-1]) + 1
    return np.asarray(response[:length] / np.sqrt(energy[-1]), np.float32)
