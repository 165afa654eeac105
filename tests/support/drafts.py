"""Ways to act while `save_part` writes its draft."""

from unittest import mock

from fastnwb._saving.draft import Draft

# What runs whenever HDF5 writes.
DRAFT_WRITE = Draft.write.__code__


def while_writing(action):
    """A context in which an action is called once, with the path of the first draft."""
    check, pending = Draft.check, [action]

    def checked(draft):
        if pending:
            pending.pop()(draft.name)
        check(draft)

    return mock.patch.object(Draft, "check", checked)
