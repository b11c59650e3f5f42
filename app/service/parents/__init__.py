"""Parent reservations: booking inside one, and keeping what is inside with it."""
