"""Every protocol, by the name that `run_benchmark` takes."""

from shiftgraph.benchmark import category_shift, field, open_set
from shiftgraph.benchmark.protocol import Protocol

PROTOCOLS: dict[str, Protocol] = {
    **field.PROTOCOLS,
    **category_shift.PROTOCOLS,
    **open_set.PROTOCOLS,
}
