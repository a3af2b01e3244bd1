"""Holding a counter against sampled power, and both against what is physically possible."""

# A live counter ticks at least ten times in this long.
STUCK_SEC = 1.0
# Two processes read a counter a moment apart, so a run's own share may step back a little.
MAX_STEP_BACK_SEC = 0.25
# A counter and the sampled power may differ by this share, and by what their timing explains:
# the counter moves in ticks, and the power is a mean over the last second.
TOLERANCE, TICK_SEC, POWER_LAG_SEC = 0.2, 0.25, 1.0
# A stretch is judged once it is this long, and accepted for good at the second length.
MIN_STRETCH_SEC, MAX_STRETCH_SEC = 2.0, 10.0
# Some drivers give a wild power now and then. This many in a row mean that it is broken.
MAX_BAD_SAMPLES = 10


class SampledPower:
    """Energy as the integral of a power that is read several times a second."""

    def __init__(self, max_watts: float) -> None:
        self._max_watts, self._bad_samples = max_watts, 0
        self._at: float | None = None
        self.joules = 0.0
        self.watts: float | None = None

    def add(self, now: float, watts: float | None) -> None:
        """Raises once the readings are of no use."""
        if watts is not None and 0 < watts <= self._max_watts:
            self._bad_samples = 0
        else:
            self._bad_samples += 1
            if self.watts is None or self._bad_samples >= MAX_BAD_SAMPLES:
                raise OSError("it gives no power" if watts is None else f"it reports {watts:g} W")
            watts = self.watts
        if self._at is not None and self.watts is not None:
            self.joules += (watts + self.watts) / 2 * (now - self._at)
        self._at, self.watts = now, watts


class CounterCheck:
    """Judges a counter stretch by stretch, so that a late fault spares the earlier ones."""

    def __init__(self, max_watts: float, rests: bool = False) -> None:
        self._max_watts, self._rests = max_watts, rests
        self._at: float | None = None
        self._joules = self._moved_at = 0.0
        # As the stretch began: the time, the counter and the sampled energy.
        self._began_at = self._began_joules = self._began_sampled = 0.0
        # The same three, at the last moment up to which the counter is accepted for good.
        self._trusted_at = self._trusted_joules = self._trusted_sampled = 0.0
        self._watts_seen: list[float] = []
        # When the power was last seen, and whether it has had a gap since the counter's reading.
        self._power_at: float | None = None
        self._unsampled = False
        # Over all accepted stretches that had a power. A swinging load hides much within each one.
        self._counted_so_far = self._sampled_so_far = 0.0

    def follow_power(self, now: float, power: SampledPower | None) -> None:
        """For the samples between the counter's readings."""
        self._unsampled |= self._power_at is not None and now - self._power_at > POWER_LAG_SEC
        self._power_at = now
        if power and power.watts:
            self._watts_seen.append(power.watts)

    def fault(self, now: float, joules: float, power: SampledPower | None) -> str | None:
        """What is wrong with the counter, given its next reading."""
        self.follow_power(now, power)
        if self._at is None:
            self._at, self._joules, self._moved_at = now, joules, now
            self._trust_so_far(power)
            self._begin_stretch(power)
            return None
        seconds, step = now - self._at, joules - self._joules
        if step:
            self._moved_at = now
        if step < -self._max_watts * MAX_STEP_BACK_SEC:
            return "it went backwards"
        if step > self._max_watts * (seconds + 1):
            return f"it jumped by {step:.3g} J"
        if now - self._moved_at > STUCK_SEC and not self._rests:
            return "it stands still"
        self._at, self._joules = now, joules
        # Power that was not sampled for a while says nothing against the counter.
        unsampled, self._unsampled = self._unsampled, False
        if fault := self._judge_stretch(now, None if unsampled else power):
            return fault
        if unsampled:
            # A stretch that a gap cut short, or put in doubt, waits for a later one to pass.
            is_due = now - self._trusted_at >= MAX_STRETCH_SEC
            can_be_judged = now - self._began_at >= MIN_STRETCH_SEC
            if is_due and can_be_judged and not self._judge_stretch(now, power):
                self._trust_so_far(power)
            self._begin_stretch(power)
        elif now - self._began_at >= MAX_STRETCH_SEC:
            return self._accept_stretch(power)
        return None

    def _accept_stretch(self, power: SampledPower | None) -> str | None:
        if power:
            self._counted_so_far += self._joules - self._began_joules
            self._sampled_so_far += power.joules - self._began_sampled
        excess = self._counted_so_far - self._sampled_so_far
        if abs(excess) > TOLERANCE * self._sampled_so_far + self._max_watts * POWER_LAG_SEC:
            self._trust_so_far(power)
            self._trusted_joules -= excess
            return f"it counted {self._counted_so_far / self._sampled_so_far:.0%} of the power"
        # Only up to its beginning, since a fault in its last seconds would not have shown yet.
        self._trusted_at, self._trusted_joules = self._began_at, self._began_joules
        self._trusted_sampled = self._began_sampled
        self._begin_stretch(power)
        return None

    def replacement(self, power: SampledPower) -> float:
        """The counter as far as it is accepted, and the sampled energy since."""
        return self._trusted_joules + power.joules - self._trusted_sampled

    def _trust_so_far(self, power: SampledPower | None) -> None:
        assert self._at is not None
        self._trusted_at, self._trusted_joules = self._at, self._joules
        self._trusted_sampled = power.joules if power else 0.0

    def _begin_stretch(self, power: SampledPower | None) -> None:
        assert self._at is not None
        self._began_at, self._began_joules = self._at, self._joules
        self._began_sampled = power.joules if power else 0.0
        self._watts_seen = [power.watts] if power and power.watts else []

    def _judge_stretch(self, now: float, power: SampledPower | None) -> str | None:
        seconds, counted = now - self._began_at, self._joules - self._began_joules
        if seconds < MIN_STRETCH_SEC:
            return None
        if not 0 <= counted <= self._max_watts * (seconds + 1):
            return f"it ran at an impossible {counted / seconds:.0f} W"
        if power is None:
            return None
        sampled, watts = power.joules - self._began_sampled, self._watts_seen
        timing = TICK_SEC * max(watts) + POWER_LAG_SEC * (max(watts) - min(watts))
        if abs(counted - sampled) > TOLERANCE * sampled + timing:
            return (
                f"it ran at {counted / seconds:.0f} W while the power was {sampled / seconds:.0f} W"
            )
        return None
