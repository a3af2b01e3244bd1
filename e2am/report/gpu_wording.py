"""The words for a GPU's state, from its figures as a record has them."""

from collections.abc import Mapping
from typing import Any

THROTTLE_CAUSES = {
    "power_cap_share": "power cap",
    "thermal_share": "heat",
    "hardware_slowdown_share": "hardware slowdown",
}
_PHRASES = {
    "utilization": "utilisation {:.0%}",
    "temperature_c": "{:.0f} °C",
    "start_temperature_c": "{:.0f} °C at the start",
    "peak_temperature_c": "{:.0f} °C at most",
    "clock_mhz": "{:.0f} MHz",
    "power_limit_watts": "limit {:.0f} W",
    "idle_watts": "idle {:.0f} W",
}


def describe_gpu_state(state: Mapping[str, Any]) -> str:
    """It leaves out what the card did not tell."""
    phrases = [text.format(state[key]) for key, text in _PHRASES.items() if state[key] is not None]
    if share := state["throttled_share"]:
        causes = (f"{name} {state[key]:.0%}" for key, name in THROTTLE_CAUSES.items() if state[key])
        phrases.append(f"throttled {share:.0%} of the time ({', '.join(causes)})")
    elif share is not None:
        phrases.append("not throttled")
    return ", ".join(phrases) or "it tells nothing of its state"
