"""Makes up access.csv, and plots the job's output.

python3 figures.py log > access.csv
eddy run job.toml | python3 figures.py plot > ../../docs/images/rate-limit.svg
"""

import json
import random
import sys
from collections.abc import Iterator

#: The seconds during which most of each tenant's requests fail.
OUTAGES = {"shop": range(30, 80), "clinic": range(60, 100), "blog": range(0)}


def log() -> Iterator[str]:
    dice = random.Random(1)
    yield "time,tenant,path,status"
    for tick in range(150 * 4):
        second = tick // 4
        for tenant, outage in OUTAGES.items():
            status = 503 if dice.random() < (0.7 if second in outage else 0.02) else 200
            time = f"2026-03-01T12:{second // 60:02}:{second % 60:02}.{tick % 4 * 25:02}Z"
            yield f"{time},{tenant},{dice.choice(['/', '/api', '/login'])},{status}"


def plot() -> Iterator[str]:
    reports = [json.loads(line) for line in sys.stdin]
    yield '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 750 200" font-family="sans-serif" font-size="12">'
    yield '<rect width="750" height="200" fill="white"/>'
    titles = {
        "shop": "shop: throttled while it fails",
        "clinic": "clinic: pinned by an operator",
        "blog": "blog: healthy",
    }
    colours = {"requests": "#d9dee2", "admitted": "#1f7a8c", "errors": "#d1495b"}
    for panel, (tenant, title) in enumerate(titles.items()):
        left = 15 + 245 * panel
        yield f'<text x="{left}" y="20">{title}</text>'
        for window, report in enumerate(report for report in reports if report["tenant"] == tenant):
            for count, colour in colours.items():
                height = 3 * report[count]
                x, y = left + 15 * window, 150 - height
                yield f'<rect x="{x}" y="{y}" width="13" height="{height}" fill="{colour}"/>'
        yield f'<text x="{left}" y="165">0 s</text><text x="{left + 223}" y="165" text-anchor="end">150 s</text>'
    for place, (label, colour) in enumerate(
        zip(["shed", "admitted", "admitted and failed"], colours.values(), strict=True)
    ):
        yield f'<rect x="{15 + 90 * place}" y="178" width="12" height="12" fill="{colour}"/>'
        yield f'<text x="{32 + 90 * place}" y="188">{label}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*{"log": log, "plot": plot}[sys.argv[1]](), sep="\n")
