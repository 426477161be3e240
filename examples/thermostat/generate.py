#!/usr/bin/env python3
"""Prints sample.csv: one hot day, hour by hour, in degrees Fahrenheit."""

import math
import random


def main() -> None:
    noise = random.Random(7)
    print("timestamp,value")
    for hour in range(24):
        daylight = (1 - math.cos((hour - 2) * math.pi / 12)) / 2
        print(f"2026-07-04 {hour:02d}:00:00,{68 + 22 * daylight + noise.uniform(-0.5, 0.5):.1f}")


if __name__ == "__main__":
    main()
