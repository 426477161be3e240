from plugin import Adjust, Reading


def test_a_control_scales_the_next_reading() -> None:
    state = Adjust()
    state.control(0.5)
    assert state.record(Reading("a", 80.0)).value == 40.0
