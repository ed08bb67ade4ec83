"""Infers which columns of a table hold the path, the domain, the label and the group."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import pandas as pd

from shiftgraph.data.ambiguity import AmbiguousInputError, Interpretation
from shiftgraph.data.names import (
    DEFAULT_DOMAIN,
    SPLITS,
    cell_to_text,
    split_words,
    to_alphanumeric_key,
)
from shiftgraph.data.one_hot import find_one_hot_columns, is_flag_column
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.utils.formatting import format_count, format_list

ROLES = ("path", "domain", "label", "group")
EMBEDDING_FILE_ROLES = ("digest", "no_detection")  # `embed` writes them beside the embeddings
MAX_HEADER_ROW = 30  # The rows above the header may be a title or notes.

# Role -> column indices. A one-hot label has several, and so has a group with fallback columns.
ColumnRoles = dict[str, list[int]]

# Recognised headers, as `to_alphanumeric_key` gives them. A role's own name has rank 0, and the
# headers of its n-th string have rank n. The lowest rank wins.
_HEADERS_BY_RANK = {
    "path": (
        "file filename filepath image imagepath imagefile imagename img imgpath photo",
        "imagefilename imgname fname imageurl",
        "imageid imgid photoid isicid",
    ),
    "domain": (
        "domain site hospital clinic",
        "center centre institution facility lab laboratory factory",
        "dataset",
    ),
    "label": (
        "class classname classlabel category",
        "labels dx species benignmalignant choice",
        "diagnosis diagnosis1 target",
    ),
    "group": (
        "group",
        "patient subject participant donor",
        "lot lesion",
        "case",
        "study slide specimen wafer",
        "sequence seq series burst video",
    ),
    "embedding": ("embeddings",),
    "digest": (),
    "no_detection": ("nodetection",),
}
# A header that ends in one of these nouns, or in a recognised one, may or may not have the role.
_AMBIGUOUS_NOUNS = {
    "domain": "location camera cam station scanner device source farm line deployment",
    "group": "batch visit session event episode animal individual person exam scan mrn pid",
}
_LABEL_NOUNS = {"label", "labels", "class", "category", "species", "diagnosis", "dx"}
_IDENTIFIER_SUFFIX = "id|no|nr|num|number|name|code|key|uid|instanceuid"


def parse_column_roles(columns: Mapping[str, str | None]) -> dict[str, str | None]:
    """Validate the `columns` option. "site" becomes "domain", and an empty header None."""
    header_by_role = {}
    for key, header in columns.items():
        role = "domain" if key.lower() == "site" else key.lower()
        if role not in ROLES:
            hint = f"The roles in `columns=` are {', '.join(ROLES)}."
            raise build_not_found_error("role", key, ROLES, hint)
        header_by_role[role] = cell_to_text(header).strip() or None
    return header_by_role


def get_header_role(header: object) -> str | None:
    """Return the role that `header` is recognised as, if any."""
    return _rank_header(cell_to_text(header))[0]


def find_header_row(rows: Sequence[Sequence[str]], context: ReadContext) -> tuple[set[str], int]:
    """Return the roles that the most likely header row names, and that row's index."""
    role_by_key = {
        to_alphanumeric_key(header): role for role, header in context.columns.items() if header
    }

    def find_roles(row: Sequence[str]) -> set[str]:
        roles = (
            role_by_key.get(to_alphanumeric_key(cell)) or get_header_role(cell) for cell in row
        )
        return set(filter(None, roles))

    roles_by_row = [find_roles(row) for row in rows[:MAX_HEADER_ROW]] or [set()]
    best_roles = max(roles_by_row, key=score_header_row)
    return best_roles, roles_by_row.index(best_roles)


def score_header_row(roles: set[str]) -> tuple[bool, int]:
    """Return a sort key that is highest for the row that is most likely the header."""
    return "path" in roles, len(roles)


def find_columns(requested: str, headers: Sequence[object]) -> list[int]:
    """Return the index of the header `requested`, or the indices of its comma-separated headers.

    An exact match is preferred to one that ignores case and punctuation. No match gives [].
    """
    for to_key in (cell_to_text, to_alphanumeric_key):
        keys = [to_key(header) for header in headers]
        for names in ([requested], [name.strip() for name in requested.split(",")]):
            if all(to_key(name) in keys for name in names):
                return [keys.index(to_key(name)) for name in names]
    return []


def infer_column_roles(
    frame: pd.DataFrame, name: str, context: ReadContext, label_candidates: Sequence[str] = ()
) -> ColumnRoles:
    """Assign the columns of `frame` to roles. `context.columns` overrides the inference.

    Args:
        frame: The table under its own headers.
        name: The table's name, for messages.
        context: The options of the call.
        label_candidates: The headers that the file format says are annotations.

    Raises:
        AmbiguousInputError: Several columns could have one role, or a column could be a domain or
            a group. Dropping either would overstate accuracy.
        ShiftgraphError: There is neither a path nor an embedding column.
    """
    headers = list(frame.columns)
    roles: ColumnRoles = {}
    for role, header in context.columns.items():
        if header is None or (indices := find_columns(header, headers)):
            roles[role] = [] if header is None else indices

    def list_unassigned() -> list[int]:
        assigned = {index for indices in roles.values() for index in indices}
        return [index for index in range(len(headers)) if index not in assigned]

    for role in ("path", "embedding", *EMBEDDING_FILE_ROLES, "label", "domain", "group"):
        if role in roles or (role in EMBEDDING_FILE_ROLES and not roles["embedding"]):
            continue
        if role == "label":
            roles[role] = _infer_label(frame, list_unassigned(), label_candidates, name, context)
        else:
            roles[role] = _match_header(role, frame, list_unassigned(), name, context)
        if role == "embedding" and not roles["path"] and not roles["embedding"]:
            raise build_no_path_column_error(name, headers)
    for role in _AMBIGUOUS_NOUNS:
        is_disabled = role in context.columns and context.columns[role] is None
        if context.requires_labels and not roles[role] and not is_disabled:
            _validate_no_ambiguous_column(role, frame, list_unassigned(), name, context)
    return {role: roles[role] for role in _HEADERS_BY_RANK if roles.get(role)}


def build_no_path_column_error(name: object, headers: Sequence[object]) -> ShiftgraphError:
    """Return the error for a table in which no header is recognised as the path."""
    return ShiftgraphError(
        f"{name} has no 'path' column (found: {format_list(headers, 20) or 'nothing'}). Name "
        'the one that lists the images with `columns={"path": "HEADER"}`, or add a header row '
        "with path and, optionally, domain, label and group."
    )


@lru_cache(maxsize=4096)
def _rank_header(header: str) -> tuple[str | None, int]:
    """Return the role of `header` and its rank in `_HEADERS_BY_RANK`."""
    key = to_alphanumeric_key(header)
    for role, ranked_headers in _HEADERS_BY_RANK.items():
        if key == role:
            return role, 0
        stem = (
            re.sub(f"(?<=.)({_IDENTIFIER_SUFFIX})$", "", key) if role in _AMBIGUOUS_NOUNS else key
        )
        for rank, recognised in enumerate(ranked_headers, start=1):
            if {key, stem} & set(recognised.split()):
                return role, rank
    return None, 0


def _match_header(
    role: str, frame: pd.DataFrame, candidates: list[int], name: str, context: ReadContext
) -> list[int]:
    """Return the candidate whose header has the best rank for `role`, or [] if none has."""
    rank_by_index = {}
    for index in candidates:
        header_role, rank = _rank_header(cell_to_text(frame.columns[index]))
        is_weak_domain = role == "domain" and rank > 1
        if header_role == role and (not is_weak_domain or _can_be_domains(frame, index, context)):
            rank_by_index[index] = rank
    if not rank_by_index:
        return []
    best_rank = min(rank_by_index.values())
    best = [index for index, rank in rank_by_index.items() if rank == best_rank]
    if len(best) > 1 and role in _AMBIGUOUS_NOUNS and _are_same_partition(frame.iloc[:, best]):
        # For example, a clinic's name and its id.
        best = [min(best, key=lambda index: len(cell_to_text(frame.columns[index])))]
    if len(best) > 1:
        if not context.requires_labels and role not in ("path", "domain"):
            return []
        raise _build_ambiguous_column_error(role, frame, [[index] for index in best], name)
    if role == "group" and best_rank > 1:
        # ISIC's tables give the lesion of many images whose patient is missing.
        fallbacks = [index for index, rank in rank_by_index.items() if rank > best_rank]
        return best + sorted(fallbacks, key=rank_by_index.__getitem__)
    return best


def _infer_label(
    frame: pd.DataFrame,
    candidates: list[int],
    annotation_headers: Sequence[str],
    name: str,
    context: ReadContext,
) -> list[int]:
    """Return the label column, or the columns of a one-hot label, or [] if there is no label."""
    headers = {index: cell_to_text(frame.columns[index]) for index in candidates}
    alternatives = [[index] for index in candidates if headers[index] in annotation_headers]
    if not alternatives:
        recognised = _match_header("label", frame, candidates, name, context)
        if context.purpose == "predict" or (recognised and not _may_be_class(frame, recognised[0])):
            return recognised
        class_columns = [index for index in candidates if _may_be_class(frame, index)]
        reserved = {index for index in class_columns if _is_reserved_header(headers[index])}
        one_hot = find_one_hot_columns(frame, class_columns, reserved, set(recognised))
        if not one_hot or not set(recognised) <= set(one_hot):
            return recognised
        # A column such as `img_species` competes with the flags beside it.
        alternatives = [
            [index]
            for index in candidates
            if index not in class_columns and _LABEL_NOUNS & set(split_words(headers[index])[-1:])
        ]
        alternatives.append(one_hot)
    if len(alternatives) == 1:
        return alternatives[0]
    if not context.requires_labels:
        return []
    raise _build_ambiguous_column_error("label", frame, alternatives, name)


def _may_be_class(frame: pd.DataFrame, index: int) -> bool:
    """Return whether a column could be one class of a one-hot label."""
    key = to_alphanumeric_key(frame.columns[index])
    return key not in ("", "verified", *ROLES) and is_flag_column(frame.iloc[:, index])


def _is_reserved_header(header: str) -> bool:
    """Return whether `header` has another meaning than a class. ISIC's tables have weights."""
    key = to_alphanumeric_key(header)
    return get_header_role(header) is not None or key in SPLITS or key.endswith("weight")


def _are_same_partition(columns: pd.DataFrame) -> bool:
    cells = columns.map(str)
    return bool((cells.nunique() == len(cells.drop_duplicates())).all())


def _can_be_domains(frame: pd.DataFrame, index: int, context: ReadContext) -> bool:
    """Return False if the column names data splits, or the model was fitted without domains."""
    values = {str(value).casefold() for value in frame.iloc[:, index].tolist()}
    return not values & SPLITS and context.vocabulary.domains != {DEFAULT_DOMAIN}


def _validate_no_ambiguous_column(
    role: str, frame: pd.DataFrame, candidates: list[int], name: str, context: ReadContext
) -> None:
    """Raise if a column that is not recognised as `role` may nevertheless have that role."""
    # `age_group` is not a group, so the noun "group" itself is excluded.
    nouns = {*" ".join(_HEADERS_BY_RANK[role]).split(), *_AMBIGUOUS_NOUNS[role].split()} - {"group"}
    alternatives = []
    for index in candidates:
        words = split_words(cell_to_text(frame.columns[index]))
        words = [word for word in words if not re.fullmatch(_IDENTIFIER_SUFFIX, word)]
        if not words or words[-1] not in nouns or words[0].startswith(("anatom", "body")):
            continue
        values = _list_filled_values(frame, index)
        partitions_rows = 1 < len(set(values)) < len(values)
        if partitions_rows and (role == "group" or _can_be_domains(frame, index, context)):
            alternatives.append([index])
    if alternatives:
        meaning = "sites" if role == "domain" else "groups, such as patients or bursts"
        header = frame.columns[alternatives[0][0]]
        raise AmbiguousInputError(
            f"In {name}, the column '{header}' may name {meaning}, and accuracy would be "
            "overstated without them.",
            [
                *(_describe_columns(role, frame, indices) for indices in alternatives),
                Interpretation({"columns": {role: None}}, f"no column names {meaning}"),
            ],
        )


def _build_ambiguous_column_error(
    role: str, frame: pd.DataFrame, alternatives: list[list[int]], name: str
) -> AmbiguousInputError:
    headers = format_list("+".join(map(str, frame.columns[indices])) for indices in alternatives)
    return AmbiguousInputError(
        f"In {name}, the columns {headers} could each be the {role}.",
        [_describe_columns(role, frame, indices) for indices in alternatives],
    )


def _describe_columns(role: str, frame: pd.DataFrame, indices: list[int]) -> Interpretation:
    headers = [cell_to_text(header) for header in frame.columns[indices]]
    names = headers if len(indices) > 1 else sorted(set(_list_filled_values(frame, indices[0])))
    noun = {"label": "class", "domain": "site"}.get(role, role)
    summary = f"{format_count(len(names), noun)} ({format_list(names, 4)})"
    return Interpretation({"columns": {role: ",".join(headers)}}, summary)


def _list_filled_values(frame: pd.DataFrame, index: int) -> list[str]:
    cells = frame.iloc[:, index].dropna().tolist()
    texts = (", ".join(map(str, cell)) if isinstance(cell, list) else str(cell) for cell in cells)
    return [text for text in texts if text.strip()]
