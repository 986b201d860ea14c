"""What a convolution that spconv pickled holds as its `act_type`."""


class Activation:
    """A pickle makes one with no arguments, and then sets its number. The layer converts it as it loads."""

    value = 0

    def __setstate__(self, value: int) -> None:
        self.value = value
