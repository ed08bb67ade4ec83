"""A layout gives each directory level a role, such as ("domain", "class")."""

from collections.abc import Collection

from shiftgraph.data.directory_names import is_camera_directory, is_wrapper_directory
from shiftgraph.data.directory_scan import PathParts
from shiftgraph.data.names import clean_name, is_unlabelled
from shiftgraph.errors import ShiftgraphError, build_not_found_error

Layout = tuple[str, ...]

DOMAIN, CLASS, GROUP, SPLIT, SKIP = "domain", "class", "group", "split", "_"
_ROLES = (DOMAIN, CLASS, GROUP, SPLIT, SKIP)
_ROLE_BY_SYNONYM = {"site": DOMAIN, "label": CLASS}


def parse_layout(text: str) -> Layout:
    """Parse the `layout` option, such as "split/domain/class". A final "/image" is allowed."""
    if not isinstance(text, str):
        raise ShiftgraphError('`layout=` takes a string, as in `layout="domain/class"`.')
    words = [word.strip() for word in text.casefold().replace("\\", "/").strip("/ ").split("/")]
    if len(words) > 1 and words[-1] == "image":
        words.pop()
    layout = tuple(_ROLE_BY_SYNONYM.get(word, word) for word in words)
    for role in layout:
        if role not in _ROLES:
            hint = f'The levels are {", ".join(_ROLES)}, as in `layout="domain/class"`.'
            raise build_not_found_error("directory level", role, _ROLES, hint)
        if role != SKIP and layout.count(role) > 1:
            raise ShiftgraphError(f"The layout '{text}' has two {role} levels. Write _ for one.")
    return layout


def format_layout(layout: Layout) -> str:
    """Invert `parse_layout`."""
    return "/".join(layout) or SKIP


def apply_layout(
    layout: Layout, all_directories: Collection[PathParts]
) -> dict[PathParts, dict[str, str]]:
    """Return, for each of `all_directories`, the name that it has for each role of `layout`.

    A role is absent if the path is too short, or its directory means "unlabelled" or is a camera's.
    Directories below the last level belong to that level. A wrapper directory (`images`) is not a
    level, unless `_` skips it, or it has named siblings and the path has no level to spare.
    """
    parents_with_names = {
        directories[:depth]
        for directories in all_directories
        for depth, name in enumerate(directories)
        if not (is_wrapper_directory(name) or is_unlabelled(name) or is_camera_directory(name))
    }

    def assign_roles(directories: PathParts) -> dict[str, str]:
        name_by_role, pending_roles = {}, list(layout)
        for depth, directory in enumerate(directories):
            name = clean_name(directory) or directory
            if not pending_roles or (pending_roles[0] != SKIP and is_camera_directory(name)):
                break
            if pending_roles[0] != SKIP and is_wrapper_directory(name):
                has_spare_level = len(directories) - depth > len(pending_roles)
                if has_spare_level or directories[:depth] not in parents_with_names:
                    continue
            role = pending_roles.pop(0)
            if role != SKIP and not is_unlabelled(name):
                name_by_role[role] = name
        if any(is_unlabelled(clean_name(directory) or "") for directory in directories):
            name_by_role.pop(CLASS, None)
        return name_by_role

    return {directories: assign_roles(directories) for directories in all_directories}
