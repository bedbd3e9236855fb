"""The errors that a user can mend."""


class UserError(Exception):
    """Bad input. The message names the file, the row and the mend; no traceback is shown."""
