"""The runner: it imports Lightning once, and then does the search's jobs one after another."""

import os

from optuna_caboil.runner import talk
from optuna_caboil.runner.tap.channel import VARIABLE


def main() -> None:
    talk.connection()
    # Without it, the tap leaves Lightning to us, here and in whatever the user's code starts.
    meeting_place = os.path.dirname(os.environ.pop(VARIABLE))

    from optuna_caboil.runner.serving import serve

    serve(meeting_place)


if __name__ == "__main__":
    main()
