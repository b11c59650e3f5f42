"""Series: one reservation for each date of a recurrence rule."""
