"""An agent with two tools. Serve it with `turnwire serve examples/demo/app.py`."""

from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from turnwire import Agent, ToolError, tool


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


@tool
def get_time(city: str) -> str:
    """Get the current time in a city."""
    for zone in sorted(available_timezones()):
        if zone.rpartition("/")[2].replace("_", " ").lower() == city.lower():
            return datetime.now(ZoneInfo(zone)).strftime("%A %H:%M")
    raise ToolError(f"No time zone is named after {city}.")


agent = Agent(
    model="local",
    instructions="You are a helpful assistant.",
    tools=[multiply, get_time],
    max_rounds=5,
)
