"""The one kind of error that is shown without a traceback."""


class IntFedSVError(Exception):
    """Something that the user can mend. The message is one line: the cause, then the remedy."""
