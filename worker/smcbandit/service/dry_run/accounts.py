"""What became of a dry run's events that were not counted."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from smcbandit.service.admin.input_checks import mend
from smcbandit.service.dry_run.replay import DryRun
from smcbandit.stream.values import RejectionSample
from smcbandit.tables.records import is_table
from smcbandit.wire.inputs import Input, unjoined_reasons


def accounts(result: DryRun, place_of: Callable[[RejectionSample], str]) -> Iterator[str]:
    for source, count in result.passed_over.items():
        yield f"passed over {count:,} among the {source}, by `where` or as records with no event"
    for source, trial in ((Input.CLICKS, "an impression"), (Input.CONVERSIONS, "a click")):
        joined = result.counted.get(source, 0)
        if count := joined + sum(result.rejected.get(each, 0) for each in unjoined_reasons(source)):
            yield f"{joined:,} of {count:,} {source} joined {trial} ({joined / count:.1%})"
    for reason, count in result.rejected.items():
        example = result.examples[reason]
        yield f"rejected {count:,} as {reason}, such as {place_of(example)}: {example.detail}"
        if cure := mend(reason, example.detail, example.source):
            yield f"  to mend: {cure}"


def place_in(files: Mapping[Input, Path], sample: RejectionSample) -> str:
    file = files[sample.source]
    return f"{file}, row {sample.offset}" if is_table(file) else f"{file}:{sample.offset}"
