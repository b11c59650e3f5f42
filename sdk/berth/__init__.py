"""Berth's Python client."""

from berth.api.dags import Dag, Task
from berth.api.history import Event
from berth.api.nodes import Node
from berth.api.reservations import Placement, Reservation
from berth.api.series import Series
from berth.booking import AsyncBooking, Booking
from berth.client import AsyncClient, Client
from berth.errors import BerthError, HoldLost, InvalidArgument, Refused, Unavailable
from berth.functions import in_task, in_thread
from berth.replies import Problem

__version__ = "0.2.0"
__all__ = [
    "AsyncBooking",
    "AsyncClient",
    "BerthError",
    "Booking",
    "Client",
    "Dag",
    "Event",
    "HoldLost",
    "InvalidArgument",
    "Node",
    "Placement",
    "Problem",
    "Refused",
    "Reservation",
    "Series",
    "Task",
    "Unavailable",
    "in_task",
    "in_thread",
]
