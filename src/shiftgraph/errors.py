"""The exception raised for input that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches

from shiftgraph.utils.formatting import format_list

_MAX_LISTED_CHOICES = 20


class ShiftgraphError(ValueError):
    """Invalid input. The message names the cause and the remedy."""


def build_not_found_error(
    category: str, name: object, choices: Iterable[object], hint: str = ""
) -> ShiftgraphError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest choice.

    Args:
        category: What `name` identifies, such as "site" or "method".
        name: The value that was not found.
        choices: The valid values.
        hint: The remedy. By default, a list of the choices.
    """
    choice_by_casefold = {str(choice).casefold(): str(choice) for choice in choices}
    matches = get_close_matches(str(name).casefold(), choice_by_casefold, n=1, cutoff=0)
    suggestion = f" The closest is '{choice_by_casefold[matches[0]]}'." if matches else ""
    hint = hint or f"Choose from: {format_list(choice_by_casefold.values(), _MAX_LISTED_CHOICES)}."
    return ShiftgraphError(f"There is no {category} '{name}'.{suggestion} {hint}")
