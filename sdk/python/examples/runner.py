"""Runs the functions that words.yaml calls, until Ctrl-C."""

import logging
import os
from collections import Counter
from typing import Any

from penstock import Failure, Runner, Task

runner = Runner(os.environ.get("PENSTOCK_SERVER", "http://127.0.0.1:7878"), pool="texts")


@runner.function
def count_words(input: dict[str, Any], task: Task) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for number, page in enumerate(input["pages"], 1):
        counts.update(page.lower().split())
        task.progress({"page": number})
    return counts


@runner.function
async def most_common(input: dict[str, Any]) -> dict[str, Any]:
    if not input["counts"]:
        raise Failure("the pages have no words", status=422)
    word, count = Counter(input["counts"]).most_common(1)[0]
    return {"word": word, "count": count}


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    runner.run()
