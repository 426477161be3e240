"""The server with its page open.

The feedback job runs on a server while headless Chromium, on the same cores, shows its page. The time is from the start
of `eddy job update --fresh` until the job has finished, beside the whole of `eddy run`, for which Chromium is
suspended. Each run reads a fifth of the main input, and there are 20 pairs of runs for each `--repeat`, or as many as
fit in 160 s. A ratio is the 20% trimmed mean of the pairs, with its 95% confidence interval. Output and checkpoints are
in `/dev/shm`, so that the cores are the limit, and not the disk. `tests/tools/browser` installs Chromium.
"""

import math
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from common import (
    BENCH_DIRECTORY,
    EDDY,
    FEEDBACK_JOB,
    REPO,
    Bench,
    Ratio,
    Row,
    check,
    check_regulator_output,
    format_rate,
    prepare_readings,
    run_timed,
)
from page.browser import Browser, open_browser
from server.bench import Server, serve

PAIRS_PER_REPEAT = 20
MAX_MEASURING_SECONDS = 160
#: Chromium has start-up tasks of its own for about this long, even with a blank page.
BROWSER_START_SECONDS = 50
#: `REFRESH_INTERVAL_MS` of the page.
REFRESH_INTERVAL_SECONDS = 2
OVERDUE_REFRESH_SECONDS = 0.05
POLL_INTERVAL_SECONDS = 0.1
RUN_TIMEOUT_SECONDS = 600


@dataclass
class Sample:
    """The measurements of one run."""

    seconds: float
    #: Includes `browser_cpu_seconds`.
    cpu_seconds: float
    browser_cpu_seconds: float = 0


def compute_trimmed_mean(values: Sequence[float]) -> float:
    trimmed_count = len(values) // 5
    return statistics.fmean(sorted(values)[trimmed_count : len(values) - trimmed_count])


def estimate_ratio(ratios: Sequence[float]) -> Ratio:
    """Returns the trimmed geometric mean, and as its bounds a 95% bootstrap interval."""
    logarithms, generator = [math.log(ratio) for ratio in ratios], random.Random(0)
    resampled = [compute_trimmed_mean(generator.choices(logarithms, k=len(logarithms))) for _ in range(2000)]
    lower, *_, upper = statistics.quantiles(resampled, n=40)
    return Ratio(math.exp(compute_trimmed_mean(logarithms)), (math.exp(lower), math.exp(upper)))


def find_finish_time(server: Server, started_at: float) -> float | None:
    """Returns the Unix time of the job's last log line, if that reports the end of a run after `started_at`."""
    last_line = server.call_api("GET", "jobs/feedback/logs")[-1]
    logged_at = datetime.fromisoformat(last_line["at"]).timestamp()
    return logged_at if last_line["message"].startswith("finished") and logged_at > started_at else None


def measure_run(bench: Bench, browser: Browser, source: Path) -> Sample:
    with browser.suspend(), tempfile.TemporaryDirectory(dir=bench.output.parent) as directory:
        variables = {"PLUGINS": REPO / "plugins", "INPUT": source, "OUTPUT": Path(directory) / "out.jsonl"}
        result = run_timed([EDDY, "run", FEEDBACK_JOB, "--state-dir", Path(directory) / "state"], variables)
    # A refresh that became due meanwhile does not belong to the next run.
    time.sleep(OVERDUE_REFRESH_SECONDS)
    return Sample(result.seconds, result.cpu_seconds)


def measure_server(bench: Bench, server: Server, browser: Browser, source: Path, expected_seconds: float) -> Sample:
    bench.output.unlink()
    server_cpu_seconds, browser_cpu_seconds = server.get_cpu_seconds(), browser.get_cpu_seconds()
    started_at = time.time()
    server.run_command("job", "update", FEEDBACK_JOB, "--fresh", INPUT=source, OUTPUT=bench.output)
    # Polling the API throughout would cost more than the page does.
    time.sleep(max(0, started_at + expected_seconds - time.time()))
    while (finished_at := find_finish_time(server, started_at)) is None:
        check(time.time() - started_at < RUN_TIMEOUT_SECONDS, "the job did not finish")
        time.sleep(POLL_INTERVAL_SECONDS)
    browser_cpu_seconds = browser.get_cpu_seconds() - browser_cpu_seconds
    cpu_seconds = server.get_cpu_seconds() - server_cpu_seconds + browser_cpu_seconds
    return Sample(finished_at - started_at, cpu_seconds, browser_cpu_seconds)


def measure_pairs(bench: Bench, server: Server, browser: Browser, source: Path) -> Iterator[tuple[Sample, Sample]]:
    """Yields the server's sample and that of `eddy run`. Which one is first alternates."""
    deadline = time.monotonic() + MAX_MEASURING_SECONDS
    run_sample = measure_run(bench, browser, source)
    for index in range(PAIRS_PER_REPEAT * bench.repeat):
        if time.monotonic() > deadline:
            return
        # A run may be shorter than the page's refresh interval, so it must start at a random point of that.
        time.sleep(random.uniform(0, REFRESH_INTERVAL_SECONDS))
        if index % 2 == 0:
            run_sample = measure_run(bench, browser, source)
        server_sample = measure_server(bench, server, browser, source, run_sample.seconds)
        if index % 2 == 1:
            run_sample = measure_run(bench, browser, source)
        yield server_sample, run_sample


def check_page_is_current(server: Server, browser: Browser) -> None:
    tools = Path(os.environ.get("EDDY_TEST_TOOLS", Path.home() / ".cache" / "eddy-tests"))
    job = server.call_api("GET", "jobs/feedback")
    summary = f"Version {job['version']} · {job['records']:,} records"
    command: list[str | Path] = ["node", BENCH_DIRECTORY / "page" / "check_page.cjs", browser.debugging_url, summary]
    run_timed(command, {"NODE_PATH": tools / "browser" / "node_modules"})


def run(bench: Bench) -> Iterator[Row]:
    record_count = bench.records // 5
    source = prepare_readings(record_count)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        bench.output = Path(directory) / "run" / "out.jsonl"
        with serve(bench, source.parent) as server:
            server.run_command("job", "submit", FEEDBACK_JOB, "--wait", INPUT=source, OUTPUT=bench.output)
            url, token = ((server.data / name).read_text().strip() for name in ("url", "token"))
            page_url = f"{url.replace('://', f'://bench:{token}@')}/#/jobs/feedback"
            with open_browser(page_url, bench.scratch / "profile") as browser:
                time.sleep(BROWSER_START_SECONDS)
                pairs = list(measure_pairs(bench, server, browser, source))
                check_page_is_current(server, browser)
        check_regulator_output(source, bench.output)

    served, alone = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    rate_ratio = estimate_ratio([run.seconds / page.seconds for page, run in pairs]).format(".1%", unit="")
    rates = [format_rate(record_count / statistics.median(it.seconds for it in side)) for side in (served, alone)]
    yield Row(f"Rate with the page open, in {len(pairs)} pairs", f"{rates[0]}, {rate_ratio}", f"`eddy run`: {rates[1]}")
    cpu_ratio = estimate_ratio([page.cpu_seconds / run.cpu_seconds for page, run in pairs]).format(".1%", unit="")
    nanos = [statistics.median(it.cpu_seconds for it in side) / record_count * 1e9 for side in (served, alone)]
    yield Row(
        "CPU time of the server and Chromium for each record",
        f"{nanos[0]:.0f} ns, {cpu_ratio}",
        f"`eddy run`: {nanos[1]:.0f} ns",
    )
    browser_share = sum(it.browser_cpu_seconds for it in served) / sum(it.cpu_seconds for it in served)
    yield Row("Chromium's share of that CPU time", f"{browser_share:.1%}")
