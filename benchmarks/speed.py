"""Times every public function and command, and the peers, on small and large inputs.

A case's first call includes compiling. Its later calls have new values, and must not compile.
Times are CPU times over all threads, and memory is the process's peak, which needs Linux.
W is measured after each case, as the load of a shared machine changes over a run.
Finished cases are kept in --out and are not run again.
"""

import argparse
import contextlib
import gc
import io
import itertools
import json
import multiprocessing
import os
import re
import signal
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import speed_commands
import speed_functions
import speed_peers
from yardstick import yardstick_call

CASES = {
    case.name: case
    for module in (speed_peers, speed_functions, speed_commands)
    for case in module.cases()
}
MAX_LATER_CALLS, MIN_TOTAL_SECONDS = 5, 1.0


def time_call(call):
    """CPU seconds, peak GB, and the number of programs that the call compiled."""
    compiled = []

    def record_event(event, _seconds, **_):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    start = time.process_time()
    jax.block_until_ready(call())
    seconds = time.process_time() - start
    jax.monitoring.unregister_event_duration_listener(record_event)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return seconds, peak / 1e6, sum(compiled)


def measure_case(name, limit):
    """One row of results. This runs in the process of the case's group."""
    case, random = CASES[name], np.random.default_rng(0)

    def raise_timeout(*_):
        raise TimeoutError(f"unfinished after {limit} s")

    # A limit on CPU time would make Linux count that time in whole ticks.
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(limit)

    def time_once():
        call = case.prepare(random)
        return call() if case.times_itself else time_call(call)

    gc.collect()
    with contextlib.redirect_stdout(io.StringIO()):
        first, later = time_once(), [time_once()]
        while len(later) < MAX_LATER_CALLS and sum(row[0] for row in later) < MIN_TOTAL_SECONDS:
            later.append(time_once())
    signal.alarm(0)
    seconds, peaks, compiled = zip(*later, strict=True)
    return {
        "first": first[0],
        "later": statistics.median(seconds),
        "peak": max(first[1], *peaks),
        "compiled_again": sum(compiled),
    }


def run_cases(names, limit):
    """Each case's name and row. A group shares a new process, as a notebook's cells do."""
    os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "MPLBACKEND": "agg"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "diffrax", "scipy.special"])
    for _, group in itertools.groupby(names, lambda name: CASES[name].group):
        pending = list(group)
        while pending:
            with tempfile.TemporaryDirectory() as directory:
                process = ProcessPoolExecutor(1, context, os.chdir, (directory,))
                with process:
                    try:
                        while pending:
                            name = pending.pop(0)
                            yield name, process.submit(measure_case, name, limit).result()
                    except Exception as error:  # the other cases still count
                        yield name, {"error": f"{type(error).__name__}: {error}"}


def format_seconds(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{scale * seconds:.2g}'):g} {unit}"


def format_row(name, row):
    if "error" in row:
        return f"| {name} | {row['error']} |"
    each, yardstick = row["later"] / CASES[name].count, row["W"]
    ratio = f"W/{yardstick / each:,.0f}" if each < yardstick / 2 else f"{each / yardstick:.1f} W"
    times = map(format_seconds, (row["first"], row["later"], each))
    cells = (name, *times, ratio, f"{row['peak']:.2f}", str(row["compiled_again"] or ""))
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run the cases that match any of these regexes")
    parser.add_argument("--list", action="store_true", help="only print the cases' names")
    parser.add_argument("--again", action="store_true", help="replace the cases' stored results")
    parser.add_argument("--limit", type=int, default=900, help="seconds for a case (900)")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/speed.jsonl")
    arguments = parser.parse_args()
    names = [name for name in CASES if re.search("|".join(arguments.patterns), name)]
    if not names:
        parser.error("no case matches; --list names them")
    if arguments.list:
        return print(*names, sep="\n")

    yardstick = yardstick_call()
    yardstick()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with arguments.out.open("a+") as stored:
        stored.seek(0)
        rows = dict(map(json.loads, stored))
        done = (
            []
            if arguments.again
            else [name for name in names if {"later", "W"} <= {*rows.get(name, ())}]
        )
        fresh = run_cases([name for name in names if name not in done], arguments.limit)
        print("| Case | First | Later | Each | In W | Peak GB | Compiled again |")
        print("|---" * 7 + "|")
        for name in names:
            if name not in done:
                rows[name] = next(fresh)[1] | {"W": time_call(yardstick)[0]}
                print(json.dumps([name, rows[name]]), file=stored, flush=True)
            print(format_row(name, rows[name]), flush=True)
        fresh.close()
    return int(any("error" in rows[name] for name in names))


if __name__ == "__main__":
    raise SystemExit(main())
